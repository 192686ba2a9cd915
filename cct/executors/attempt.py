"""Running one trial in a worker. Exceptions are caught and returned in the report."""

import errno
import math
import time
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch

from cct.core.errors import first_line
from cct.executors.executor import Assignment, Kind, Report
from cct.executors.runner import RUNGS, Outcome, Runner
from cct.metrics import metric_of
from cct.nn.context import Context, stage_seed, threads
from cct.nn.devices import (
    best_device,
    card_bytes,
    full_precision,
    has_broken_the_card,
    is_out_of_memory,
    memory_fraction,
)
from cct.records.record import Record, Step
from cct.storage.store import MissingStageError, Store


class AbandonedError(BaseException):
    """Aborts a running trial. It is no `Exception`, so that users' code cannot swallow it."""


def _record_fields(outcome: Outcome, judged_on: tuple[str, ...]) -> dict[str, Any]:
    scores = {name: draws for name, draws in outcome.scores.items() if math.isfinite(draws[0])}
    lacking = [name for name in judged_on if name not in scores]
    if lacking:
        raise ArithmeticError(f"{lacking[0]} could not be scored on validation")
    resampled = {
        name: scores[name] for name in outcome.with_errors if len(scores.get(name, ())) > 1
    }
    fields: dict[str, Any] = {
        "status": "ok" if outcome.is_complete else "pruned",
        "metrics": {name: float(draws[0]) for name, draws in scores.items()},
        "errors": {
            name: metric_of(name).standard_error(draws) for name, draws in resampled.items()
        },
    }
    if outcome.is_compared_in_pairs:
        fields["resampled"] = {
            name: [round(each, 6) if math.isfinite(each) else None for each in draws[1:].tolist()]
            for name, draws in resampled.items()
        }
    return fields | outcome.details


class Attempt:
    def __init__(self, assignment: Assignment, runner: Runner, node: str) -> None:
        self._assignment = assignment
        self._runner = runner
        self._node = node
        self._device = best_device() if assignment.gpu else torch.device("cpu")
        self._curves: list[tuple[str, int, float]] = []
        self._rungs_passed = 0
        self.step = Step("starting")
        self._started = time.monotonic()

    def record(self, **fields: Any) -> Record:
        job = self._assignment.job
        common: dict[str, Any] = {
            "job": job,
            "seed": stage_seed("target", self._runner.seed, job.replicate),
            "seconds": time.monotonic() - self._started,
            "node": self._node,
            "device": self._device.type,
            "gpu_share": self._assignment.gpu,
            "suppress": None if job.recipe.chooses_concepts else list(job.recipe.suppress),
        }
        return Record(**(common | fields))

    def seconds_left(self) -> float | None:
        limit = self._assignment.time_limit
        return limit and max(0, self._started + limit - time.monotonic())

    def overdue(self) -> Report:
        error = f"The trial passed its time limit of {self._assignment.time_limit:g} s."
        return Report("finished", self.record(status="failed", error=error), list(self._curves))

    def _rung_report(self, stage: str, epoch: int, figures: Mapping[str, float]) -> Report | None:
        if not self._assignment.may_stop_early:
            return None
        progress = self._runner.progress(self._assignment.job, stage, epoch, figures)
        if progress is None:
            return None
        done, score = progress
        rung = sum(done >= share - 1e-9 for share in RUNGS)
        if rung <= self._rungs_passed or done >= 1:
            return None
        self._rungs_passed = rung
        return Report("rung", self.record(status="pruned"), list(self._curves), rung, score)

    def _work(self, store: Store, context: Context) -> dict[str, Any]:
        """Run the trial, and return its record's fields."""
        runner, assignment = self._runner, self._assignment
        if assignment.test_rows is not None:
            runner.prepare_test(assignment.job, assignment.test_rows, store, context)
            return {"status": "ok"}
        outcome = runner.score(assignment.job, store, context, assignment.to_beat)
        return _record_fields(outcome, runner.judged_on)

    def run(self, store: Store, at_epoch: Callable[[Report | None], None]) -> Report:
        """Run the trial, calling `at_epoch` after each epoch.

        `at_epoch` receives the early-stopping report if one is due, and can raise to abort the
        trial.
        """
        assignment, seen = self._assignment, set[object]()

        def on_epoch(stage: str, epoch: int, figures: Mapping[str, float]) -> None:
            if (stage, epoch, *figures) not in seen:  # Plot only the first CV fold.
                seen.add((stage, epoch, *figures))
                self._curves += [(f"{stage}/{n}", epoch, float(v)) for n, v in figures.items()]
            self.step = self._runner.step(assignment.job, stage, epoch)
            at_epoch(self._rung_report(stage, epoch, figures))

        context = Context(device=self._device, on_epoch=on_epoch)
        try:
            if self._device.type == "cuda":
                # Ray does not enforce GPU shares, so cap this trial's memory to protect others.
                torch.cuda.empty_cache()
                fraction = memory_fraction(assignment.gpu, card_bytes(self._device))
                torch.cuda.set_per_process_memory_fraction(fraction, self._device)
            with threads(assignment.cpu), full_precision(self._device):
                fields = self._work(store, context)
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
