"""One attempt at a trial, in a worker: it always ends in a report, never in an exception."""

import errno
import math
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

import torch

import cct.suppressors.methods  # noqa: F401 - registers the parts that edits are made of
from cct.context import Context, threads
from cct.errors import first_line
from cct.evaluation import probe_trial
from cct.records.record import Job, Record
from cct.stages.models import Stages
from cct.store import MissingStageError, Store
from cct.task import StoredSplit, Task
from cct.transfer.training import WATCHED_FIGURE
from cct.trial import Outcome, run_trial

RUNGS = (1 / 9, 1 / 3)
"""The shares of the target model's epochs at which early stopping may end a trial."""


class AbandonedError(BaseException):
    """Raised inside a fit that is no longer wanted. Users' `except Exception` lets it pass."""


@dataclass(frozen=True, kw_only=True)
class Order:
    lane: int
    """Which of a matrix's sweeps the job is for."""
    job: Job
    cpu: float
    gpu: float
    time_limit: float | None
    may_stop_early: bool
    audit: StoredSplit | None = None
    """Instead of running the job, probe its finished model on these rows, for the answer."""

    @property
    def identity(self) -> tuple[int, str]:
        return self.lane, self.job.trial_id


@dataclass(frozen=True, kw_only=True)
class Pause:
    """Keeps a worker for a moment. Tune ends those without a trial, and a new one takes seconds."""

    cpu: float
    gpu: float
    seconds: float
    may_stop_early: ClassVar[bool] = False


@dataclass(frozen=True)
class Report:
    kind: Literal["finished", "rung", "out_of_memory", "store_trouble"]
    record: Record
    """At a rung, what to record if the trial is stopped there."""
    curves: list[tuple[str, int, float]] = field(default_factory=list)
    rung: int = 0
    rung_score: float = 0.0


def _scored(outcome: Outcome, task: Task) -> dict[str, Any]:
    metrics = {
        name: float(draws[0]) for name, draws in outcome.scores.items() if math.isfinite(draws[0])
    }
    if lacking := [name for name in task.judged_on if name not in metrics]:
        raise ArithmeticError(f"{lacking[0]} could not be scored on validation")
    return {
        "suppress": list(outcome.suppress),
        "gates": outcome.gates,
        "suppression_rates": outcome.suppression_rates,
        "calibration": outcome.calibration,
        "collapsed": outcome.collapsed,
        "metrics": metrics,
        "resampled": {
            name: [
                round(value, 6) if math.isfinite(value) else None for value in draws[1:].tolist()
            ]
            for name in (*task.judged_on, "group_balanced_accuracy")
            if len(draws := outcome.scores[name]) > 1
        },
        "stages": outcome.stages,
    }


class Attempt:
    def __init__(self, order: Order, task: Task, node: str) -> None:
        self._order = order
        self._task = task
        self._node = node
        self._device = torch.device("cuda" if order.gpu and torch.cuda.is_available() else "cpu")
        self._curves: list[tuple[str, int, float]] = []
        self._rungs_passed = 0
        self.started = time.monotonic()

    def record(self, **fields: Any) -> Record:
        job = self._order.job
        mask = job.config.suppress
        common: dict[str, Any] = {
            "job": job,
            "seed": Context().for_stage("target", self._task.seed, job.replicate).seed,
            "seconds": time.monotonic() - self.started,
            "node": self._node,
            "device": self._device.type,
            "gpu_share": self._order.gpu,
            "suppress": None if mask is None else list(mask),
        }
        return Record(**(common | fields))

    def overdue(self) -> Report:
        error = f"The trial passed its time limit of {self._order.time_limit:g} s."
        return Report("finished", self.record(status="failed", error=error), list(self._curves))

    def run(self, store: Store, at_epoch: Callable[[Report | None], None]) -> Report:
        """`at_epoch` is given a report at each rung, and may raise `AbandonedError`."""
        order, job = self._order, self._order.job

        def on_epoch(stage: str, epoch: int, figures: Mapping[str, float]) -> None:
            self._curves += [
                (f"{stage}/{name}", epoch, float(value)) for name, value in figures.items()
            ]
            rung = sum(epoch >= share * job.config.epochs - 1e-9 for share in RUNGS)
            report = None
            if (
                order.may_stop_early
                and stage == "target"
                and rung > self._rungs_passed
                and epoch < job.config.epochs
            ):
                self._rungs_passed = rung
                report = Report(
                    "rung",
                    self.record(status="pruned"),
                    list(self._curves),
                    rung,
                    figures[WATCHED_FIGURE],
                )
            at_epoch(report)

        try:
            if self._device.type == "cuda":
                # Ray only counts shares. Holding a trial to its own spares its neighbours.
                torch.cuda.empty_cache()
                torch.cuda.set_per_process_memory_fraction(float(order.gpu))
            with threads(order.cpu):
                if (split := order.audit) is not None:
                    context = Context(device=self._device)
                    stages = Stages(self._task, job.config, job.replicate, store, context)
                    probe_trial(stages, split.features, stages.labels(split), split.labels)
                    return Report("finished", self.record(status="ok"))
                outcome = run_trial(
                    self._task,
                    job.config,
                    job.replicate,
                    store,
                    Context(device=self._device, on_epoch=on_epoch),
                )
            return Report(
                "finished", self.record(status="ok", **_scored(outcome, self._task)), self._curves
            )
        except (Exception, SystemExit) as error:
            record = self.record(
                status="failed", error=first_line(error), traceback=traceback.format_exc()
            )
            report = Report("finished", record, self._curves)
            if isinstance(error, torch.OutOfMemoryError):
                return replace(report, kind="out_of_memory")
            is_full = isinstance(error, OSError) and (
                error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
            )
            return (
                replace(report, kind="store_trouble")
                if is_full or isinstance(error, MissingStageError)
                else report
            )
