"""Running one trial in a worker. Exceptions are caught and returned in the report."""

import errno
import math
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from cct.core.errors import first_line
from cct.editing.task import EditTask
from cct.editing.trial import score_recipe
from cct.editing.workspace import workspace_for
from cct.executors.executor import AnyTask, Assignment, Kind, Report
from cct.nn.context import Context, stage_seed, threads
from cct.nn.devices import (
    best_device,
    full_precision,
    has_broken_the_card,
    is_out_of_memory,
    memory_fraction,
)
from cct.pipeline.stages import Trial, train_model
from cct.pipeline.task import Task
from cct.pipeline.trial import Outcome, final_probes, run_trial
from cct.records.record import Record
from cct.storage.store import MissingStageError, Store

RUNGS = (1 / 9, 1 / 3)
"""The shares of the head's epochs at which early stopping may end a trial."""


class AbandonedError(BaseException):
    """Raised inside a fit that is no longer wanted. Users' `except Exception` lets it pass."""


def _scored(outcome: Outcome, task: Task, *, is_rerun: bool) -> dict[str, Any]:
    metrics = {
        name: float(draws[0]) for name, draws in outcome.scores.items() if math.isfinite(draws[0])
    }
    if lacking := [name for name in task.judged_on if name not in metrics]:
        raise ArithmeticError(f"{lacking[0]} could not be scored on validation")
    resampled = {
        name: draws
        for name in (*task.judged_on, task.target.objective)
        if name in metrics and len(draws := outcome.scores[name]) > 1
    }
    return {
        "suppress": list(outcome.suppress),
        "gates": outcome.gates and outcome.gates.probabilities,
        "suppression_rates": outcome.gates and outcome.gates.rates,
        "calibration": outcome.calibration,
        "collapsed": outcome.collapsed,
        "metrics": metrics,
        "resampled": {
            name: [
                round(value, 6) if math.isfinite(value) else None for value in draws[1:].tolist()
            ]
            for name, draws in resampled.items()
            if is_rerun
        },
        "errors": {
            name: float(np.nanstd(draws)) for name, draws in resampled.items() if task.has_bounds
        },
        "own_rows": outcome.own_rows,
        "stages": outcome.stages,
    }


def _edited(
    task: EditTask, assignment: Assignment, store: Store, context: Context
) -> dict[str, Any]:
    space, recipe = workspace_for(task, store, context.device), assignment.job.recipe
    outcome = score_recipe(space, recipe, task.validation, context, assignment.to_beat)
    if lacking := [name for name in task.judged_on if name not in outcome.scores]:
        raise ArithmeticError(f"{lacking[0]} could not be scored on validation")
    return {
        "status": "ok" if outcome.is_complete else "pruned",
        "metrics": {name: float(draws[0]) for name, draws in outcome.scores.items()},
        "errors": {name: float(np.nanstd(outcome.scores[name])) for name in task.judged_on},
    }


class Attempt:
    def __init__(self, assignment: Assignment, task: AnyTask, node: str) -> None:
        self._assignment = assignment
        self._task = task
        self._node = node
        self._device = best_device() if assignment.gpu else torch.device("cpu")
        self._curves: list[tuple[str, int, float]] = []
        self._rungs_passed = 0
        self._started = time.monotonic()

    def record(self, **fields: Any) -> Record:
        job = self._assignment.job
        common: dict[str, Any] = {
            "job": job,
            "seed": stage_seed("target", self._task.seed, job.replicate),
            "seconds": time.monotonic() - self._started,
            "node": self._node,
            "device": self._device.type,
            "gpu_share": self._assignment.gpu,
            "suppress": None if job.recipe.needs_gates else list(job.recipe.suppress),
        }
        return Record(**(common | fields))

    def seconds_left(self) -> float | None:
        limit = self._assignment.time_limit
        return limit and max(0, self._started + limit - time.monotonic())

    def overdue(self) -> Report:
        error = f"The trial passed its time limit of {self._assignment.time_limit:g} s."
        return Report("finished", self.record(status="failed", error=error), list(self._curves))

    def _rung_report(self, stage: str, epoch: int, figures: Mapping[str, float]) -> Report | None:
        if not self._assignment.may_stop_early or stage != "target":
            return None
        assert isinstance(self._task, Task)
        epochs = self._assignment.job.recipe.params["epochs"]
        rung = sum(epoch >= share * epochs - 1e-9 for share in RUNGS)
        if rung <= self._rungs_passed or epoch >= epochs:
            return None
        self._rungs_passed, record = rung, self.record(status="pruned")
        return Report(
            "rung", record, list(self._curves), rung, figures[self._task.target.watched_figure]
        )

    def _work(self, store: Store, context: Context) -> dict[str, Any]:
        """Run the trial, and return its record's fields."""
        task, assignment, job = self._task, self._assignment, self._assignment.job
        if isinstance(task, EditTask):
            return _edited(task, assignment, store, context)
        trial = Trial(task.on_sample(job.on_sample), job.recipe, job.replicate, store, context)
        if assignment.audit is None:
            return _scored(run_trial(trial), task, is_rerun=job.replicate > 0)
        final_probes(trial.final(), train_model(trial.final()), assignment.audit)
        return {}

    def run(self, store: Store, at_epoch: Callable[[Report | None], None]) -> Report:
        """`at_epoch` is given a report at each rung, and may raise `AbandonedError`."""
        assignment, seen = self._assignment, set[object]()

        def on_epoch(stage: str, epoch: int, figures: Mapping[str, float]) -> None:
            if (stage, epoch, *figures) not in seen:  # Of a head's folds, the first is drawn.
                seen.add((stage, epoch, *figures))
                self._curves += [(f"{stage}/{n}", epoch, float(v)) for n, v in figures.items()]
            at_epoch(self._rung_report(stage, epoch, figures))

        context = Context(device=self._device, on_epoch=on_epoch)
        try:
            if self._device.type == "cuda":
                # Ray only counts shares. Holding a trial to its own protects the others.
                torch.cuda.empty_cache()
                size = torch.cuda.get_device_properties(self._device).total_memory
                fraction = memory_fraction(assignment.gpu, size)
                torch.cuda.set_per_process_memory_fraction(fraction, self._device)
            with threads(assignment.cpu), full_precision(self._device):
                fields = {"status": "ok"} | self._work(store, context)
            return Report("finished", self.record(**fields), self._curves)
        except (Exception, SystemExit) as error:
            failed = self.record(
                status="failed", error=first_line(error), traceback=traceback.format_exc()
            )
            return Report(_kind_of_failure(error), failed, self._curves)


def _kind_of_failure(error: BaseException) -> Kind:
    if is_out_of_memory(error):
        return "out_of_memory"
    if has_broken_the_card(error):
        return "broken_card"
    is_full = isinstance(error, OSError) and (
        error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
    )
    return "store_trouble" if is_full or isinstance(error, MissingStageError) else "finished"
