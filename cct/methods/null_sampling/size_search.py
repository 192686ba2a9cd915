"""Choosing the size of z_b, the part of a flow's latent vector that holds a concept.

This follows appendix C.5 of the null-sampling paper. It says to predict the concept from z_b, but
its reasoning holds only for the remainder z_u: finding the concept there shows z_b is too small.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.core.labels import MISSING
from cct.methods.classifiers import Column, cross_entropy
from cct.nn.checkpoint import Stateful
from cct.nn.optimisers import Adam
from cct.nn.standardiser import Standardiser

Step = dict[str, int | float | str]

HELD_OUT_SHARE, MOST_HELD_OUT = 0.25, 4000
"""Holding out more rows measures leakage more precisely, but leaves fewer to train on."""
FEWEST_HELD_OUT = 20
"""Leakage that is measured on fewer labelled rows is mostly noise."""
MOST_SIZES = 6
"""The search tries at most this many sizes, since each costs a fit."""
MARGIN = 0.03
"""Leakages that differ by no more than this count as equal, since fits and probes are noisy."""
CHANCE = 0.05
"""Leakage up to this counts as none, because sampling noise alone can give as much."""
PROBE_ROWS = 10_000
"""The probe trains on at most this many rows, since each must first pass through the flow."""
PROBE_HIDDEN, PROBE_BATCH, PROBE_STEPS, PROBE_RATE = 64, 256, 400, 1e-2
"""The probe is small and trains briefly. A stronger one finds more, but slows every size tried."""
PLATEAU_EPOCHS, PLATEAU_CHANGE = 3, 0.005
"""A fit stops early once its mean loss over three epochs is within 0.5% of the three before.

A looser test saves time, but may judge a size before the flow has learned to use it.
"""


def hold_out(concepts: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Split the row indices into those to train on and those to measure leakage on."""
    rows = torch.randperm(len(next(iter(concepts.values()))))
    held_out, rest = rows.tensor_split([min(MOST_HELD_OUT, int(HELD_OUT_SHARE * len(rows)))])
    for name, codes in concepts.items():
        for part in (codes.cpu()[held_out], codes.cpu()[rest]):
            labelled = part[part != MISSING]
            if len(labelled) < FEWEST_HELD_OUT or len(labelled.unique()) < 2:
                raise InputError(
                    f"zb='auto' needs to hold out {FEWEST_HELD_OUT} rows with two values of "
                    f"'{name}', and there are too few. Label more rows, or give zb a number."
                )
    return rest, held_out


def leakage(seen: Tensor, column: Column, trained: Tensor, scored: Tensor) -> float:
    """Return a new classifier's balanced accuracy, scaled from 0 (chance) to 1 (perfect).

    `trained` and `scored` are row indices, and `seen` holds their features in that order.
    """
    if not seen.isfinite().all():
        return math.nan
    seen = Standardiser(seen.shape[1]).fit(seen)(seen)
    examples, questions = seen.split([len(trained), len(scored)])
    labels, codes = column.codes[trained], column.codes[scored]
    # The probe's architecture differs from the adversaries', which the flow has learned to fool.
    probe = nn.Sequential(
        nn.Linear(seen.shape[1], PROBE_HIDDEN), nn.ReLU(), nn.Linear(PROBE_HIDDEN, column.values)
    ).to(seen.device)
    optimiser = Adam(probe.parameters(), PROBE_RATE, steps=PROBE_STEPS)
    for _ in range(PROBE_STEPS):
        batch = torch.randint(len(trained), (PROBE_BATCH,)).to(seen.device)
        # Adding the log prior during training only makes the predictions class-balanced.
        logits = probe(examples[batch]) + column.shares.log()
        optimiser.descend(cross_entropy(logits[None], labels[batch]))
    right = (probe(questions).argmax(1) == codes).float()
    recalls = torch.stack(
        [right[codes == value].mean() for value in codes[codes != MISSING].unique()]
    )
    chance = 1 / len(recalls)
    return (recalls.mean().item() - chance) / (1 - chance)


def has_plateaued(losses: list[float]) -> bool:
    if len(losses) < 2 * PLATEAU_EPOCHS:
        return False
    earlier = sum(losses[-2 * PLATEAU_EPOCHS : -PLATEAU_EPOCHS])
    return abs(sum(losses[-PLATEAU_EPOCHS:]) - earlier) <= PLATEAU_CHANGE * abs(earlier)


def next_size(leakages: dict[int, float], largest: int) -> int:
    """Return the next latent size to try for a concept, or an already tried size to settle on.

    The size doubles while that reduces leakage enough, and bisection then looks for a smaller size
    that leaks no more. Removing any dimension reduces leakage a little, so a doubling must gain
    more than the share of all dimensions that it takes (`largest` is half of them). Bisection stops
    within a quarter of the best size, as too small a size does far more harm than too large a one.
    """
    grown = next(iter(leakages))
    while leakages[grown] > CHANCE and grown < largest:
        doubled = min(2 * grown, largest)
        if doubled not in leakages:
            if len(leakages) < MOST_SIZES:
                return doubled
            break
        if leakages[grown] - leakages[doubled] <= max(MARGIN, (doubled - grown) / (2 * largest)):
            break
        grown = doubled
    best = min(size for size, leaked in leakages.items() if leaked <= leakages[grown] + MARGIN)
    too_small = max((size for size in leakages if size < best), default=0)
    is_close = best - too_small <= max(1, best // 4)
    return best if is_close or len(leakages) >= MOST_SIZES else math.ceil((too_small + best) / 2)


class SizedFit(Stateful, Protocol):
    """A training run with a fixed number of latent dimensions for each concept."""

    @property
    def finished(self) -> bool: ...
    @property
    def ramped_up(self) -> bool: ...
    def train_epoch(self) -> dict[str, float]: ...
    def leakage(self) -> float: ...


A = TypeVar("A", bound=SizedFit)


class SizeSearch(Generic[A]):
    """Trains with one latent size per concept after another, and finally with the chosen size.

    `trial` starts a fit with held-out rows. `final` starts a fit on all rows, and receives the
    search's history.
    """

    def __init__(
        self,
        trial: Callable[[int], A],
        final: Callable[[int, list[Step]], A],
        zb: int,
        largest: int,
    ) -> None:
        self._trial = trial
        self._final = final
        self._largest = largest
        self._losses: list[float] = []
        self.steps: list[Step] = []
        self.zb = zb
        self.attempt = self._start()

    def _start(self) -> A:
        return self._final(self.zb, self.steps) if self._decided else self._trial(self.zb)

    @property
    def _decided(self) -> bool:
        return bool(self.steps) and self.steps[-1]["decision"] == "keep"

    @property
    def finished(self) -> bool:
        return self._decided and self.attempt.finished

    def train_epoch(self) -> dict[str, float]:
        figures = {**self.attempt.train_epoch(), "zb": float(self.zb)}
        if self._decided or not all(map(math.isfinite, figures.values())):
            return figures
        if self.attempt.ramped_up:
            self._losses.append(figures["adversary_loss"])
        if self.attempt.finished or has_plateaued(self._losses):
            figures["leakage"] = self.attempt.leakage()
            if math.isfinite(figures["leakage"]):
                self._decide(round(figures["leakage"], 3))
        return figures

    def _decide(self, leaked: float) -> None:
        leakages = {int(step["zb"]): float(step["leakage"]) for step in self.steps}
        leakages[self.zb] = leaked
        size = next_size(leakages, self._largest)
        if size != self.zb:
            decision = "grow" if size > self.zb else "shrink"
            self.steps.append({"zb": self.zb, "leakage": leaked, "decision": decision})
        if size in leakages:
            self.steps.append({"zb": size, "leakage": leakages[size], "decision": "keep"})
        self.zb, self._losses = size, []
        self.attempt = self._start()

    def state_dict(self) -> dict[str, Any]:
        attempt = self.attempt.state_dict()
        return {"zb": self.zb, "steps": self.steps, "losses": self._losses, "attempt": attempt}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.zb, self.steps, self._losses = state["zb"], state["steps"], state["losses"]
        self.attempt = self._start()
        self.attempt.load_state_dict(state["attempt"])
