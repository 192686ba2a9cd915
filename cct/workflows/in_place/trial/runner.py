"""Runs one trial: merges the edit into the weights, and scores the model that results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from cct.executors.runner import Outcome, Runner
from cct.metrics import all_scores
from cct.metrics.accumulator import ScoreAccumulator
from cct.metrics.bootstrap import Draws
from cct.nn.context import Context
from cct.records.recipe import Recipe
from cct.records.record import Job, Step
from cct.storage.store import Key, Store
from cct.workflows.in_place.methods.training import PULL, STEPS_IN_AN_EPOCH
from cct.workflows.in_place.trial.task import EditTask
from cct.workflows.in_place.trial.weights import edited_weights
from cct.workflows.in_place.trial.workspace import Workspace, workspace_for

RESAMPLES = 200
"""This many bootstrap resamples give a standard error to within about 5%."""
FIRST_LOOK = 0.25
"""A poor trial stops after this share of the batches, which is enough to see a large gap."""
FAR_PAST_THE_BOUND, FAR_BEHIND = 3, 0.25
"""A trial stops early at this multiple of the drift limit, or this far above the best sensitivity.

Both are several times the error of scores on the first batches, so that a possible winner is not
stopped.
"""
TRAINING_SHARE = 0.85
"""A trial that trains an edit spends about this share of its time training, and the rest scoring.

It is used only to estimate the time left.
"""


def scored_batches(
    space: Workspace, recipe: Recipe, batches: Sequence[Key], context: Context
) -> Iterator[ScoreAccumulator]:
    """Run the edited model on the batches, and yield the running scores after each batch."""
    weights, first_block = edited_weights(space, recipe, context)
    scores = ScoreAccumulator(space.task.schema, space.output)
    for done, key in enumerate(batches, 1):
        batch = space.batch(key)
        with torch.no_grad():
            if weights:
                scores.add(batch, space.replay.logits(key, batch, weights, first_block))
            else:
                scores.add(batch, batch.reference.float())
        context.end_epoch("scoring", done, {})
        yield scores


@dataclass
class WeightRunner(Runner):
    task: EditTask
    judged_on: tuple[str, ...]
    drift_bound: float
    compares_in_pairs: bool
    """Whether trials are compared in pairs, to find ties that a second objective can break."""

    def __post_init__(self) -> None:
        self.seed = self.task.seed

    def step(self, job: Job, stage: str, epoch: int) -> Step:
        batches = len(self.task.validation)
        steps = job.recipe.params.get("steps") or self.task.options["trained"]["steps"]
        if stage == "edit":
            done = min(steps, epoch * STEPS_IN_AN_EPOCH)
            return Step(f"at step {done} of {steps}", TRAINING_SHARE * done / steps)
        before = TRAINING_SHARE if PULL.name in job.recipe.params else 0
        return Step(f"scoring batch {epoch} of {batches}", before + (1 - before) * epoch / batches)

    def _is_poor(self, scores: dict[str, Draws], to_beat: float) -> bool:
        is_behind = scores["sensitivity"][0] > to_beat + FAR_BEHIND
        return bool(is_behind or scores["drift"][0] > FAR_PAST_THE_BOUND * self.drift_bound)

    def score(self, job: Job, store: Store, context: Context, to_beat: float | None) -> Outcome:
        space, batches = workspace_for(self.task, store, context.device), self.task.validation
        for done, scores in enumerate(scored_batches(space, job.recipe, batches, context), 1):
            is_early = FIRST_LOOK <= done / len(batches) < 1 and scores.has_everything
            if to_beat is not None and is_early:
                so_far = all_scores(scores.comparison(0))
                if self._is_poor(so_far, to_beat):
                    return Outcome(scores=so_far, is_complete=False)
                to_beat = None
        return Outcome(
            scores=all_scores(scores.comparison(RESAMPLES)),
            with_errors=self.judged_on,
            is_compared_in_pairs=self.compares_in_pairs,
        )
