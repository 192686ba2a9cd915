"""The boundary between a sweep and whatever runs its trials."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from cct.executors.runner import Runner
from cct.records.record import Job, Record, Step
from cct.sources.source import Extract, Source
from cct.spec.schema import ResourceSpec
from cct.storage.store import Key, Store

Kind = Literal["finished", "rung", "out_of_memory", "broken_card", "store_trouble"]


@dataclass(frozen=True, kw_only=True)
class Assignment:
    sweep: int
    """The index of the job's sweep, among the sweeps that are run together."""
    job: Job
    time_limit: float | None = None
    may_stop_early: bool = False
    test_rows: Any = None
    """If set, the worker runs no trial, but precomputes a selected model's scores on these rows."""
    to_beat: float | None = None
    """The best score so far. A runner may stop a trial that is far behind it."""
    cpu: float = 1
    gpu: float = 0.0
    """The trial's share of a GPU. The executor sets this and `cpu`."""

    @property
    def identity(self) -> tuple[int, str]:
        return self.sweep, self.job.trial_id


@dataclass(frozen=True)
class Report:
    kind: Kind
    record: Record
    """The trial's record. One sent midway, for early stopping, is kept only if the trial stops."""
    curves: list[tuple[str, int, float]] = field(default_factory=list)
    rung: int = 0
    rung_score: float = 0.0


class Work(Protocol):
    """The trials of one sweep or matrix."""

    @property
    def runners(self) -> Sequence[Runner]: ...

    @property
    def finished(self) -> bool: ...

    def prepare(self) -> None:
        """Store the trials' inputs. This is called once, before any trial is handed out."""

    def next_assignment(self, slots: int) -> Assignment | None:
        """Return a trial for one of `slots` workers, or None if the rest must wait for results."""

    def finish(self, assignment: Assignment, report: Report) -> None: ...

    def note(self, assignment: Assignment, step: Step) -> None:
        """Take note of how far a long trial has come."""

    def tick(self) -> None:
        """Update the display and the tables. The executor calls this often."""


class Executor:
    is_local = True
    """Whether all trials run on this machine."""

    def started(
        self, resources: ResourceSpec, store: Store, name: str
    ) -> AbstractContextManager[object]:
        """Return a context manager that starts the executor and shuts it down again.

        `name` identifies the sweep, and stays the same when the sweep is resumed.
        """
        raise NotImplementedError

    def extractor(self, source: Source, key: Key) -> AbstractContextManager[Extract | None]:
        """Provide a function that extracts features on the cluster, or None to use the driver."""
        return nullcontext()

    def run(self, work: Work) -> None:
        """Run all trials, and return when they have finished."""
        raise NotImplementedError
