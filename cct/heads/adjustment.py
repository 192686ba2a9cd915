"""Shifting a head's logits to meet fairness bounds, at the least cost in accuracy.

For parity, the best rule that never sees the concept s shifts each row's score in proportion to
P(s | x) (Menon and Williamson 2018). For equal odds it takes P(s, y | x) (Xian and Zhao 2024,
arXiv:2405.04025). Here the shifts are added to the logits, so the outputs stay probabilities.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import MISSING, Labels
from cct.targets.kinds import Target

Gaps = Mapping[str, Mapping[str, float]]
"""Maps each concept to the bound on each of its fairness gaps. That on `dp_ratio` is a minimum."""
FEWEST_ROWS = 20
"""Smaller groups are left out of the bounds, since their rates are mostly noise."""

MARGIN = 2.0
"""The solver aims this many standard errors below a fairness bound.

Less would do for its own rows. But the final model differs a little from the cross-fitted ones, and
the new rows on which a user checks the bound are a sample too.
"""

NEAR_THE_BOUND = 0.8
"""If aiming a safety margin below a fairness bound fails, the solver aims at this share of it.

It still aims below, because hard decisions have larger gaps than the soft ones that it optimises.
"""
ROUNDS, STEPS = 10, 25
"""The solver runs `ROUNDS` rounds of `STEPS` L-BFGS steps. More converge further, but slowly."""
SOFTEST, HARDEST = (0.15, 1.0, 4.0), 0.02
"""The temperature of the soft decisions, in log-odds, falls from a start value to `HARDEST`.

The start values in `SOFTEST` are tried in turn, since a confident head needs a softer start. Soft
decisions have gradients, but if they stayed soft, a fairness bound could be met by moving rows onto
the decision boundary.
"""
STIFFNESS = np.geomspace(3, 30, ROUNDS).tolist()
"""The penalty weight rises in each round, since a high one from the start is hard to optimise."""
KEPT = 0.1
"""Shifts must keep this share of the rarer predictions. A constant meets any bound, to no use."""

RIDGE = 1e-5
"""A tiny L2 penalty keeps shifts finite in the directions that change no decision."""


class Readings(NamedTuple):
    """Holds each row's head outputs and its predicted group probabilities."""

    outputs: Tensor
    chances: Tensor

    def shifted(self, shifts: Tensor) -> Tensor:
        return self.outputs + self.chances @ shifts


class _Bound(NamedTuple):
    """Bounds how much the mean outcome may differ between a concept's groups."""

    readings: Readings
    weights: Tensor
    """The weights that average each group's rows, of shape (groups, rows)."""
    columns: slice
    width: float
    error: Tensor
    """The standard error of each difference between groups, of shape (groups, groups, columns)."""

    margin: float
    """The solver aims this many standard errors inside the bound."""
    least_ratio: float = 1.0
    """If below 1, each mean must reach this share of every other.

    `width` is then the difference that this allows at the rate of all rows.
    """

    def gaps(self, outcomes: Tensor) -> Tensor:
        means = self.weights @ outcomes[:, self.columns]
        if self.least_ratio == 1:
            return means[:, None] - means[None]
        shortfalls = self.least_ratio * means[:, None] - means[None]
        return (shortfalls + self.width) * (1 - torch.eye(len(means)))[:, :, None]

    @property
    def safe_aim(self) -> Tensor:
        return (self.width - self.margin * self.error).clamp_min(0)

    @property
    def near_aim(self) -> Tensor:
        return self.safe_aim.clamp_min(NEAR_THE_BOUND * self.width)

    @property
    def limit(self) -> Tensor:
        """Return the largest gap that counts as fair: the bound, or a standard error if 0."""
        return torch.full_like(self.error, self.width) if self.width else self.error


def _shares(labels: Labels) -> Tensor:
    weights = np.ones(len(labels)) if labels.weights is None else labels.weights
    return torch.from_numpy(weights / len(labels))


def _bounds(
    readings: Readings,
    labels: Labels,
    gaps: Gaps,
    target: Target,
    positive: int | None,
    margin: float,
) -> Iterator[_Bound]:
    outcomes, shares = target.outcomes(readings.outputs, HARDEST), _shares(labels)
    classes = range(outcomes.shape[1]) if positive is None else [positive]
    for concept, widths in gaps.items():
        codes = labels.concepts[concept]
        members = codes == np.unique(codes[codes != MISSING])[:, None]
        for (gap, width), code in product(widths.items(), classes):
            groups = members
            if gap in ("tpr_gap", "tnr_gap"):
                groups = members & ((labels.target == code) == (gap == "tpr_gap"))
            rows = torch.from_numpy(groups[groups.sum(1) >= FEWEST_ROWS]) * shares
            weights, chosen = rows / rows.sum(1, keepdim=True), outcomes[:, code, None]
            # A fair model gives every group about the rate of all, and the variance of that rate.
            rate = (rows @ chosen).sum() / rows.sum()
            scatter = (
                rate * (1 - rate)
                if target.has_classes
                else weights @ chosen**2 - (weights @ chosen) ** 2
            )
            variance = scatter * weights.square().sum(1, keepdim=True)
            error = (variance[:, None] + variance[None]).clamp_min(0).sqrt()
            bound = _Bound(readings, weights, slice(code, code + 1), width, error, margin)
            if gap == "dp_ratio":
                bound = bound._replace(width=(1 - width) * float(rate), least_ratio=width)
            yield bound


class _Problem(NamedTuple):
    held_out: Readings
    weights: Tensor
    bounds: list[_Bound]
    target: Target

    def excess(self, shifts: Tensor, softness: float, aims: Sequence[Tensor]) -> Tensor:
        distinct = {id(bound.readings): bound.readings for bound in self.bounds}
        outcomes = {
            key: self.target.outcomes(each.shifted(shifts), softness)
            for key, each in distinct.items()
        }
        gaps = (bound.gaps(outcomes[id(bound.readings)]) for bound in self.bounds)
        return torch.cat([(gap - aim).ravel() for gap, aim in zip(gaps, aims, strict=True)])

    def overshoot(self, shifts: Tensor, limits: Sequence[Tensor]) -> float:
        """Return the most by which a gap in the hard decisions exceeds its limit."""
        return max([0.0, *self.excess(shifts, 1e-9, limits).tolist()])

    def collapses(self, shifts: Tensor) -> bool:
        """Whether the shifts close the gaps by giving nearly all rows one prediction."""

        def others(outputs: Tensor) -> int:
            counts = np.unique(self.target.decide(outputs), return_counts=True)[1]
            return int(counts.sum() - counts.max())

        return others(self.held_out.shifted(shifts)) < KEPT * others(self.held_out.outputs)

    def solve(self, softest: float, aims: Sequence[Tensor]) -> Tensor:
        """Find the logit shifts that cost the least accuracy and keep each gap within `aims`.

        It uses the augmented Lagrangian method.
        """
        outputs, chances = self.held_out
        shifts = outputs.new_zeros((chances.shape[1], outputs.shape[1]), requires_grad=True)

        def cost(softness: float, stiffness: float) -> Tensor:
            shifts.grad = None
            regret = self.weights @ self.target.regret(
                self.held_out.shifted(shifts), outputs, softness
            )
            pressure = (multipliers + stiffness * self.excess(shifts, softness, aims)).relu()
            penalty = pressure.square().sum() / (2 * stiffness)
            total = regret + RIDGE * shifts.square().sum() + penalty
            total.backward()
            return total

        at_first = self.excess(shifts, HARDEST, aims)
        multipliers = torch.zeros_like(at_first)
        if (at_first <= 0).all():
            return shifts.detach()
        schedule = np.geomspace(softest, HARDEST, ROUNDS).tolist()
        for softness, stiffness in zip(schedule, STIFFNESS, strict=True):
            torch.optim.LBFGS(
                [shifts], max_iter=STEPS, tolerance_change=1e-7, line_search_fn="strong_wolfe"
            ).step(partial(cost, softness, stiffness))
            multipliers = (
                multipliers + stiffness * self.excess(shifts, softness, aims).detach()
            ).relu()
        return shifts.detach()


def fit_shifts(
    outputs: Tensor,
    chances: Tensor,
    labels: Labels,
    gaps: Gaps,
    target: Target,
    positive: int | None,
    fitted: Readings | None = None,
    margin: float = MARGIN,
) -> Tensor:
    """Return logit shifts, of shape (groups, outputs), that meet the fairness bounds or come near.

    `outputs` (the head's) and `chances` (the group probabilities) must be out-of-fold predictions,
    which stand for new rows. `fitted` holds the same predictions by the models trained on these
    rows, and must meet the bounds too. The aim is `margin` standard errors inside each bound.
    """

    def in_double(readings: Readings) -> Readings:
        return Readings(*(each.cpu().double() for each in readings))

    held_out = in_double(Readings(outputs, chances))
    on_new = list(_bounds(held_out, labels, gaps, target, positive, margin))
    on_training = (
        list(_bounds(in_double(fitted), labels, gaps, target, positive, margin)) if fitted else []
    )
    problem = _Problem(held_out, _shares(labels), on_new + on_training, target)
    safe = [*(bound.safe_aim for bound in on_new), *(bound.near_aim for bound in on_training)]
    near = [bound.near_aim for bound in problem.bounds]
    limits = [bound.limit for bound in problem.bounds]
    halfway = [(aim + limit) / 2 for aim, limit in zip(safe, limits, strict=True)]

    def miss(shifts: Tensor) -> tuple[float, float]:
        if problem.collapses(shifts):
            return math.inf, math.inf
        return problem.overshoot(shifts, limits), problem.overshoot(shifts, halfway)

    attempts = []
    for aims in (safe, near):
        for softest in SOFTEST:
            attempts.append(problem.solve(softest, aims))
            if not any(miss(attempts[-1])):
                break
        best = min(attempts, key=miss)
        if not miss(best)[0]:
            break
    return best.float()
