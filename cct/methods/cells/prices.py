"""Lagrange multipliers ("prices") that give every cluster ("cell") the same mix of groups.

A row's cost in cell k is its expected cross-entropy there, plus w·prices[k]. The weights w are
such that summing them over a cell estimates P(cell | s) - P(cell | not s) for each group s.
The prices maximise the concave dual of the problem that limits those differences. The dual is
smoothed by a temperature.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.methods.classifiers import Column, one_hot

TEMPERATURES = np.geomspace(0.05, 0.004, 10).tolist()
"""Assignments are annealed: soft ones are easy to optimise, and hard ones predict better."""
FREE_ROUNDS = 10
"""Cluster centres first settle for this many rounds, with no constraint on the mix of groups."""
MOVING_ROUNDS = 5
"""Cluster centres move only in this many annealing rounds, so that the multipliers can converge."""
STEPS_IN_A_ROUND = 25
"""L-BFGS gets only this many evaluations in a round, as it starts from the last solution."""
PRICE_PENALTY = 0.1
"""This L2 penalty keeps the multipliers from fitting noise. It is scaled up for rare groups."""


def _against_the_rest(column: Column) -> Tensor:
    """Return the matrix of weights that contrast each group with all other groups together.

    It maps a row's group probabilities to P(s | x) / P(s) - P(not s | x) / P(not s).
    """
    same = torch.eye(column.values, device=column.shares.device)
    return same / column.shares - (1 - same) / (1 - column.shares)


def _initial_centres(rows: Tensor, count: int) -> Tensor:
    """Draw starting centres as k-means++ does."""
    rows = rows.cpu()
    chosen, distances = [], torch.ones(len(rows))
    for _ in range(count):
        chosen.append(rows[(distances + 1e-12).cpu().multinomial(1)[0]])
        distances = distances.minimum((rows - chosen[-1]).square().sum(1))
    return torch.stack(chosen)


def _best_prices(
    start: Tensor,
    losses: Tensor,
    weights: Tensor,
    offset: Tensor,
    ridge: Tensor,
    tolerance: float,
    temperature: float,
) -> Tensor:
    """Return the Lagrange multipliers, of shape (clusters, groups), that maximise the dual.

    `losses` has the shape (clusters, rows), and `weights` the shape (groups, rows).
    """
    from scipy.optimize import minimize

    # Rare groups have large weights, so rescale the multipliers to condition the problem.
    unit = weights.square().mean(1).clamp_min(1e-4).rsqrt()

    def as_prices(flat: NDArray[np.float64]) -> Tensor:
        return torch.from_numpy(flat).to(start.device, start.dtype).view_as(start) * unit

    def negative_dual(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        prices = as_prices(flat).requires_grad_()
        lowest = ((losses + prices @ weights) / -temperature).logsumexp(0).double().mean()
        dearest = (torch.cat([prices, -prices]) / temperature).logsumexp(0).sum()
        value = temperature * (lowest + 2 * tolerance * dearest)
        value = value + (ridge * prices.square() - offset * prices).sum()
        (slope,) = torch.autograd.grad(value, prices)
        return value.item(), (slope * unit).cpu().double().numpy().ravel()

    flat = (start / unit).cpu().double().numpy().ravel()
    options = {"maxfun": STEPS_IN_A_ROUND, "ftol": 0, "gtol": 1e-4}
    return as_prices(minimize(negative_dual, flat, jac=True, method="L-BFGS-B", options=options).x)


def cell_logits(
    kept: Tensor, erased: Tensor, columns: list[Column], cells: int, tolerance: float
) -> Tensor:
    """Cluster the rows, and return the matrix that turns a row's probabilities into cluster logits.

    `kept` has each row's predicted probabilities of the labels to preserve, and `erased` those of
    the labels to remove. The matrix takes the two side by side.
    """
    contrast = torch.block_diag(*map(_against_the_rest, columns))
    truths = [one_hot(column.codes, column.values) for column in columns]
    weights = (erased @ contrast).T.contiguous()
    # Group imbalance in a cluster is estimated from predicted groups. True labels correct it.
    true_weights = torch.cat([each / each.sum() for each in truths], dim=1) @ contrast
    errors = true_weights - weights.T / len(kept)
    ridge = PRICE_PENALTY * (cells * torch.cat([truth.sum(0) for truth in truths])).rsqrt()
    centres = _initial_centres(kept, cells).to(kept.device)
    prices = kept.new_zeros(cells, len(contrast))

    def log_losses() -> Tensor:
        return -centres.clamp_min(1e-3).log()

    def members(temperature: float) -> Tensor:
        return ((log_losses() @ kept.T + prices @ weights) / -temperature).softmax(0)

    def recentred(temperature: float) -> Tensor:
        shares = members(temperature)
        return (shares @ kept + centres) / (shares.sum(1, keepdim=True) + 1)

    for _ in range(FREE_ROUNDS):
        centres = recentred(TEMPERATURES[-1])
    for number, temperature in enumerate(TEMPERATURES):
        offset, losses = members(temperature) @ errors, log_losses() @ kept.T
        prices = _best_prices(prices, losses, weights, offset, ridge, tolerance, temperature)
        if number < MOVING_ROUNDS:
            centres = recentred(temperature)
    return torch.cat([log_losses().T, contrast @ prices.T]) / -TEMPERATURES[-1]
