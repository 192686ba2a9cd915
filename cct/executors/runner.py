"""What a worker needs from a workflow to run its trials."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cct.metrics.bootstrap import Draws
from cct.nn.context import Context
from cct.records.record import Job
from cct.storage.store import Store

RUNGS = (1 / 9, 1 / 3)
"""Early stopping may end a trial after these shares of its training, as in ASHA's usual setting."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A trial's scores on the validation split."""

    scores: dict[str, Draws]
    with_errors: tuple[str, ...] = ()
    """The metrics whose standard errors are recorded, if their scores have resamples."""
    is_compared_in_pairs: bool = False
    """Whether bootstrap resamples are recorded too, for paired differences between trials."""
    is_complete: bool = True
    """False if the trial was stopped early, and scored on only some of the rows."""
    details: dict[str, Any] = field(default_factory=dict)
    """Further fields of the trial's `Record`."""


class Runner:
    """Fits and scores recipes. It is sent to the workers, so it never holds the test labels."""

    seed: int
    judged_on: tuple[str, ...]
    """The metrics that decide the winner. A trial that cannot score one of them fails."""

    def score(self, job: Job, store: Store, context: Context, to_beat: float | None) -> Outcome:
        """Fit the job's recipe and score it. A trial far behind `to_beat` may stop early."""
        raise NotImplementedError

    def prepare_test(self, job: Job, rows: Any, store: Store, context: Context) -> None:
        """Do the costly part of scoring a chosen model on the test `rows`, and store the result."""

    def progress(
        self, job: Job, stage: str, epoch: int, figures: Mapping[str, float]
    ) -> tuple[float, float] | None:
        """Return the share of training that is done and a score, if early stopping applies now."""
        return None
