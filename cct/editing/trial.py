"""One trial in place: fold the edit into the weights, and score the model that results."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from cct.editing.methods import edited_weights
from cct.editing.scores import Tally
from cct.editing.workspace import Workspace
from cct.metrics.bootstrap import Draws
from cct.metrics.intervals.bounds import TAIL, Bounds
from cct.metrics.intervals.resampled import percentile_bounds
from cct.nn.context import Context
from cct.pipeline.recipe import Recipe
from cct.storage.store import Key

RESAMPLES = 200
FIRST_LOOK = 0.25
"""The share of the batches after which a poor trial stops."""
FAR_PAST_THE_BOUND = 3
FAR_BEHIND = 0.25


@dataclass(frozen=True)
class EditOutcome:
    scores: dict[str, Draws]
    is_complete: bool
    tally: Tally

    def intervals(self) -> dict[str, dict[str, float]]:
        """The 95% interval of each metric."""
        shares, sizes, intervals = self.tally.shares(), self.tally.sample_sizes(), {}
        for name, draws in self.scores.items():
            bounds = shares[name].bounds() if name in shares else percentile_bounds(draws)
            if name in sizes:
                # With a true rate up to `unseen`, so many draws may well show no flip at all.
                unseen = 1 - TAIL ** (1 / sizes[name])
                bounds = Bounds(min(bounds.low, 1 - unseen), max(bounds.high, unseen))
            intervals[name] = bounds.around(draws[0])
        return intervals

    def minus(self, other: "EditOutcome") -> dict[str, dict[str, float]]:
        """Its metrics less those of another model on the same rows, with paired intervals."""
        own, theirs, differences = self.tally.shares(), other.tally.shares(), {}
        for name, draws in self.scores.items():
            change = draws - other.scores[name]
            bounds = own[name].minus(theirs[name]) if name in own else percentile_bounds(change)
            differences[name] = bounds.around(change[0])
        return differences


def _is_poor(tally: Tally, drift_bound: float, to_beat: float) -> bool:
    scores = tally.scores(0)
    is_behind = scores["sensitivity"][0] > to_beat + FAR_BEHIND
    return bool(is_behind or scores["drift"][0] > FAR_PAST_THE_BOUND * drift_bound)


def score_recipe(
    space: Workspace,
    recipe: Recipe,
    batches: Sequence[Key],
    context: Context,
    to_beat: float | None = None,
    resamples: int = RESAMPLES,
) -> EditOutcome:
    """Given the best sensitivity so far as `to_beat`, a poor trial stops after a few batches."""
    weights, first = edited_weights(space, recipe, context)
    tally = Tally(space.task.concepts, space.task.labelled)
    for done, key in enumerate(batches, 1):
        batch = space.batch(key)
        with torch.no_grad():
            tally.add(
                batch,
                space.replay.logits(key, batch, weights, first)
                if weights
                else batch.reference.float(),
            )
        context.end_epoch("scoring", done, {})
        if to_beat is not None and FIRST_LOOK <= done / len(batches) < 1 and tally.has_everything:
            if _is_poor(tally, space.task.drift_bound, to_beat):
                return EditOutcome(tally.scores(0), is_complete=False, tally=tally)
            to_beat = None
    return EditOutcome(tally.scores(resamples), is_complete=True, tally=tally)
