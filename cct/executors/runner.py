"""What a worker needs from a workflow to run its trials."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cct.metrics.bootstrap import Draws
from cct.nn.context import Context
from cct.records.record import Job, Step
from cct.storage.store import Store

RUNGS = (1 / 9, 1 / 3)
"""The fractions of its training after which a trial may be stopped early (ASHA's usual rungs)."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A trial's scores on the validation split."""

    scores: dict[str, Draws]
    with_errors: tuple[str, ...] = ()
    """The metrics whose standard errors are recorded, if they were bootstrapped."""
    is_compared_in_pairs: bool = False
    """Whether bootstrap resamples are recorded too, for paired differences between trials."""
    is_complete: bool = True
    """False if the trial was stopped early, and scored on only some of the rows."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further fields of the trial's `Record`."""


class Runner:
    """Trains and scores a trial's model. It is sent to the workers, so it holds no test labels."""

    seed: int
    judged_on: tuple[str, ...]
    """The metrics that decide the winner. A trial that cannot score one of them fails."""

    def score(self, job: Job, store: Store, context: Context, to_beat: float | None) -> Outcome:
        """Train and score the job's model. It may stop early if it scores far below `to_beat`."""
        raise NotImplementedError

    def prepare_test(self, job: Job, rows: Any, store: Store, context: Context) -> None:
        """Do the costly part of scoring a chosen model on the test `rows`, and store the result."""

    def step(self, job: Job, stage: str, epoch: int) -> Step:
        """Describe a job that has ended this epoch, for the progress display."""
        return Step(f"at epoch {epoch}")

    def progress(
        self, job: Job, stage: str, epoch: int, figures: Mapping[str, float]
    ) -> tuple[float, float] | None:
        """Return the share of training that is done and a score, if early stopping applies now."""
        return None
