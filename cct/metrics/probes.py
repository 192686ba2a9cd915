"""Fresh probes that try to read concepts from features, always on rows that they did not see."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cct.context import Context
from cct.labels import MISSING, Codes, unit_folds
from cct.optimising import Adam
from cct.scaling import Standardiser, principal_axes

FOLDS = 3
HIDDEN = 128
BATCH_SIZE = 128
LEARNING_RATE = 2e-2
WEIGHT_DECAY = 1e-3
PASSES = 20
STEP_RANGE = (100, 1000)
RIDGE = 0.05
"""Relative to the mean live variance. Whitening lifts faint directions, where leaks hide."""


def conditioned(features: Tensor) -> Tensor:
    """Whitened, with the leading components first."""
    standardised = Standardiser(features.shape[1]).fit(features)(features)
    variances, axes = principal_axes(standardised)
    live = max(1, int((variances > 1e-8 * variances[0]).sum()))
    variances = variances[:live].clamp_min(1e-12)
    return standardised @ axes[:, :live] / (variances + RIDGE * variances.mean()).sqrt()


class FoldLinear(nn.Module):
    """One linear layer for each fold, run as one batched product."""

    def __init__(self, inputs: int, outputs: int, gain: float, folds: int = FOLDS) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(folds, inputs, outputs) / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(folds, 1, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, rows, self.weight)


def _balancing_weights(codes: Codes, strata: Codes) -> np.ndarray:
    """Weights that give each value, within each stratum, the same total; 0 without a label."""
    _, cell, size = np.unique(
        strata * (codes.max() + 2) + codes, return_inverse=True, return_counts=True
    )
    weights = np.where(codes == MISSING, 0.0, 1 / size[cell])
    return weights * len(codes) / max(weights.sum(), 1e-12)


class _Probes(nn.Module):
    """Both kinds of probe, for every fold and every concept."""

    def __init__(self, width: int, sizes: list[int]) -> None:
        super().__init__()
        self.sizes = sizes
        self.mlp = nn.Sequential(
            FoldLinear(width, HIDDEN, 1), nn.ReLU(), FoldLinear(HIDDEN, sum(sizes), 0)
        )
        self.linear = FoldLinear(width, sum(sizes), 0)

    def forward(self, rows: Tensor) -> tuple[Tensor, ...]:
        """From (folds, rows, width) to logits of (probes, folds, values, rows) for each concept."""
        return torch.stack([self.linear(rows), self.mlp(rows)]).transpose(2, 3).split(self.sizes, 2)

    def loss(self, rows: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
        """`truth` and `weight` have the shape (folds, rows, concepts)."""
        total = rows.new_zeros(())
        for concept, logits in enumerate(self(rows)):
            right = truth[None, :, None, :, concept].expand(len(logits), -1, -1, -1)
            log_likelihood = logits.log_softmax(2).gather(2, right).squeeze(2)
            total = total - (log_likelihood * weight[..., concept]).sum() / BATCH_SIZE
        return total


def _training_batches(fold: Codes, seed: int) -> Tensor:
    """Positions of shape (steps, folds, batch): for each fold, rows of the other folds."""
    pools = [np.flatnonzero(fold != held_out) for held_out in range(FOLDS)]
    # With a single unit there is no other fold. Its rows then have no weight.
    pools = [pool if len(pool) else np.arange(len(fold)) for pool in pools]
    steps = int(np.clip(PASSES * len(pools[0]) / BATCH_SIZE, *STEP_RANGE))
    generator = np.random.default_rng(seed)
    return torch.from_numpy(
        np.stack([generator.choice(pool, (steps, BATCH_SIZE)) for pool in pools], axis=1)
    )


def cross_fitted_guesses(
    inputs: Tensor,
    codes: Sequence[Codes],
    units: Codes,
    context: Context,
    within: Codes | None = None,
) -> Codes:
    """Each probe's guess at each concept for each row, as (probes, concepts, rows).

    `inputs` are `conditioned` features. A row is guessed by probes that trained on other units.
    With `within`, the probes are also told each row's class, and gain nothing from the class's tie
    to the concept.
    """
    device = context.device
    strata = np.zeros_like(units) if within is None else within
    if within is not None:
        told = nn.functional.one_hot(torch.from_numpy(within).to(device))
        inputs = torch.cat([inputs, told.to(inputs.dtype)], dim=1)
    fold = unit_folds(units, FOLDS, context.seed)
    # Balancing within each fold's own training rows keeps a constant guess at chance.
    weights = [
        [_balancing_weights(np.where(fold == f, MISSING, column), strata) for column in codes]
        for f in range(FOLDS)
    ]
    weight = torch.from_numpy(np.array(weights)).float().to(device).transpose(1, 2)
    truth = torch.from_numpy(np.stack(codes, axis=1)).clamp_min(0).to(device)
    batches = _training_batches(fold, context.seed).to(device)
    folds = torch.arange(FOLDS, device=device)[:, None]

    with context.seeded():
        probes = _Probes(inputs.shape[1], [max(1, int(column.max()) + 1) for column in codes]).to(
            device
        )
        optimiser = Adam(
            probes.parameters(), LEARNING_RATE, steps=len(batches), weight_decay=WEIGHT_DECAY
        )
        for batch in batches:
            optimiser.descend(probes.loss(inputs[batch], truth[batch], weight[folds, batch]))
    with torch.no_grad():
        by_concept = probes(inputs.expand(FOLDS, -1, -1))
    guesses = torch.stack([logits.argmax(2) for logits in by_concept], dim=1).cpu().numpy()
    return guesses[:, :, fold, np.arange(len(fold))]
