"""Fitting the shifts that bring a head's gaps within their bounds, at the least cost.

For parity, the best rule that never sees the concept s shifts each row's score in proportion to
P(s | x) (Menon and Williamson 2018). For equal odds it takes P(s, y | x) (Xian and Zhao 2024,
arXiv:2405.04025). Here the shifts are added to the logits, so the outputs stay probabilities.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import MISSING, Labels
from cct.targets.kinds import Target

Gaps = Mapping[str, Mapping[str, float]]
"""For each concept, the widest that each of its gaps may be."""
FEWEST_ROWS = 20
MARGIN = 1.28
"""A gap aimed so many standard errors inside its bound stays inside nine times of ten."""
NEAR_THE_BOUND = 0.8
"""The share of a bound to aim at without that margin. Hard decisions overshoot soft ones."""
ROUNDS, STEPS = 10, 25
SOFTEST, HARDEST = (0.15, 1.0, 4.0), 0.02
"""Decisions start soft, in log-odds, so that they have gradients. A confident head needs a softer
start. Left soft, they would let a bound be met by piling rows up at a tie."""
STIFFNESS = np.geomspace(3, 30, ROUNDS).tolist()
RIDGE = 1e-5


class Readings(NamedTuple):
    """What a head and a reader of the concepts give for each row."""

    outputs: Tensor
    chances: Tensor

    def shifted(self, shifts: Tensor) -> Tensor:
        return self.outputs + self.chances @ shifts


class _Bound(NamedTuple):
    """A bound on the range of some outcomes' means over a concept's values."""

    readings: Readings
    weights: Tensor
    """As (values, rows). Each value's weights sum to 1."""
    columns: slice
    width: float
    error: Tensor
    """The standard error of each difference, as (values, values, columns)."""

    def gaps(self, outcomes: Tensor) -> Tensor:
        means = self.weights @ outcomes[:, self.columns]
        return means[:, None] - means[None]

    @property
    def safe_aim(self) -> Tensor:
        return (self.width - MARGIN * self.error).clamp_min(0)

    @property
    def near_aim(self) -> Tensor:
        return self.safe_aim.clamp_min(NEAR_THE_BOUND * self.width)

    @property
    def limit(self) -> Tensor:
        """A gap that is an objective has no bound. It is closed once it is within its error."""
        return torch.full_like(self.error, self.width) if self.width else self.error


def _bounds(
    readings: Readings, labels: Labels, gaps: Gaps, target: Target, positive: int | None
) -> Iterator[_Bound]:
    outcomes = target.outcomes(readings.outputs, HARDEST)
    classes = range(outcomes.shape[1]) if positive is None else [positive]
    for concept, widths in gaps.items():
        codes = labels.concepts[concept]
        members = codes == np.unique(codes[codes != MISSING])[:, None]
        for gap, width in widths.items():
            if gap == "dp_gap":
                parts = [(members, slice(classes[0], classes[-1] + 1))]
            else:
                parts = [
                    (
                        members & ((labels.target == code) == (gap == "tpr_gap")),
                        slice(code, code + 1),
                    )
                    for code in classes
                ]
            for groups, columns in parts:
                rows = torch.from_numpy(groups[groups.sum(1) >= FEWEST_ROWS]).to(outcomes)
                weights, own = rows / rows.sum(1, keepdim=True), outcomes[:, columns]
                variance = (weights @ own**2 - (weights @ own) ** 2) / rows.sum(1, keepdim=True)
                error = (variance[:, None] + variance[None]).clamp_min(0).sqrt()
                yield _Bound(readings, weights, columns, width, error)


class _Problem(NamedTuple):
    held_out: Readings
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
        """How far the decisions themselves lie outside the limits, at the most."""
        return max([0.0, *self.excess(shifts, 1e-9, limits).tolist()])

    def solve(self, softest: float, aims: Sequence[Tensor]) -> Tensor:
        """The shifts that meet `aims` at the least cost, by the augmented Lagrangian method."""
        outputs, chances = self.held_out
        shifts = outputs.new_zeros((chances.shape[1], outputs.shape[1]), requires_grad=True)

        def cost(softness: float, stiffness: float) -> Tensor:
            shifts.grad = None
            regret = self.target.regret(self.held_out.shifted(shifts), outputs, softness)
            pressure = (prices + stiffness * self.excess(shifts, softness, aims)).relu()
            penalty = pressure.square().sum() / (2 * stiffness)
            (total := regret + RIDGE * shifts.square().sum() + penalty).backward()
            return total

        prices = torch.zeros_like(at_first := self.excess(shifts, HARDEST, aims))
        if (at_first <= 0).all():
            return shifts.detach()
        schedule = np.geomspace(softest, HARDEST, ROUNDS).tolist()
        for softness, stiffness in zip(schedule, STIFFNESS, strict=True):
            torch.optim.LBFGS(
                [shifts], max_iter=STEPS, tolerance_change=1e-7, line_search_fn="strong_wolfe"
            ).step(partial(cost, softness, stiffness))
            prices = (prices + stiffness * self.excess(shifts, softness, aims).detach()).relu()
        return shifts.detach()


def fit_shifts(
    outputs: Tensor,
    chances: Tensor,
    labels: Labels,
    gaps: Gaps,
    target: Target,
    positive: int | None,
    fitted: Readings | None = None,
) -> Tensor:
    """The shifts, as (chances, outputs). If none meet the bounds, these come nearest.

    `outputs` and `chances` must come from models that did not learn from these rows, and so stand
    for new rows. `fitted` comes from the models that did, and has to meet the bounds too.
    """

    def in_double(readings: Readings) -> Readings:
        return Readings(*(each.cpu().double() for each in readings))

    held_out = in_double(Readings(outputs, chances))
    on_new = list(_bounds(held_out, labels, gaps, target, positive))
    on_own = list(_bounds(in_double(fitted), labels, gaps, target, positive)) if fitted else []
    problem = _Problem(held_out, on_new + on_own, target)
    safe = [*(bound.safe_aim for bound in on_new), *(bound.near_aim for bound in on_own)]
    near = [bound.near_aim for bound in problem.bounds]
    limits = [bound.limit for bound in problem.bounds]
    halfway = [(aim + limit) / 2 for aim, limit in zip(safe, limits, strict=True)]

    def miss(shifts: Tensor) -> tuple[float, float]:
        return problem.overshoot(shifts, limits), problem.overshoot(shifts, halfway)

    attempts = []
    for aims in (safe, near):
        for softest in SOFTEST:
            attempts.append(problem.solve(softest, aims))
            if not any(miss(attempts[-1])):
                break
        if not miss(best := min(attempts, key=miss))[0]:
            break
    return best.float()
