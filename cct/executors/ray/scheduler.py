"""Tune's scheduler: it takes each report, stops trials early, and keeps idle workers alive."""

import time
from collections.abc import Callable
from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from cct.executors.executor import Assignment, Report
from cct.executors.ray.slots import Batch
from cct.executors.runner import RUNGS

REDUCTION = 3
"""ASHA keeps one trial in this many at each rung. This is its usual value, and matches `RUNGS`."""
IDLE_SECONDS = 20.0
"""An idle worker is kept this long: a restart takes seconds, but keeping it blocks resources."""


class Scheduler(FIFOScheduler):
    """Keeps each finished Tune trial open until a new trial can take over its worker.

    Otherwise Tune would end the worker, and starting a new one takes seconds.
    """

    def __init__(self, finish: Callable[[Batch, list[Report]], None]) -> None:
        super().__init__()
        self._finish = finish
        self._pending: list[Trial] = []
        self._idle: dict[Trial, float] = {}
        """Finished trials that still hold a worker, with the time at which each reported."""
        self._starting: set[Trial] = set()
        """Empty trials, submitted only to launch workers, whose workers are still starting."""
        self._halving: dict[tuple[int, str | None], ASHAScheduler] = {}
        self.reported: set[str] = set()
        self.has_freed_a_worker = False
        """Whether this step of Tune's loop freed a worker. Tune can reuse only one per step."""

    @property
    def waits_for_its_first_workers(self) -> bool:
        return bool(self._starting) and not self._idle

    def _asha(self, assignment: Assignment) -> ASHAScheduler:
        """Return the trial's ASHA scheduler. The main search and each baseline have their own."""
        family = (assignment.sweep, assignment.job.baseline)
        if family not in self._halving:
            self._halving[family] = ASHAScheduler(
                time_attr="effort",
                metric="score",
                mode="max",
                grace_period=1,
                reduction_factor=REDUCTION,
                max_t=REDUCTION ** len(RUNGS),
            )
        return self._halving[family]

    def _stop_idle(self, tune_controller: Any, trials: list[Trial]) -> None:
        for trial in trials:
            del self._idle[trial]
            tune_controller.stop_trial(trial)
            # Tune would keep these 27 kB for every trial, and nothing reads them.
            trial.metric_analysis.clear()
            trial.metric_n_steps.clear()
            trial.last_result.pop("config", None)

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)
        batch: Batch = trial.config["batch"]
        if not batch.assignments:
            self._starting.add(trial)
        for assignment in batch.assignments:
            if assignment.may_stop_early:
                self._asha(assignment).on_trial_add(tune_controller, trial)
        suited = [each for each in self._idle if each.config["batch"].gpu == batch.gpu]
        # If no idle worker has the GPU share that this trial needs, stop them all to make room.
        self._stop_idle(tune_controller, suited[:1] or list(self._idle))
        self.has_freed_a_worker = bool(suited)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if "step" in result:
            return self.CONTINUE
        batch, reports = trial.config["batch"], list(result["reports"])
        result["reports"].clear()
        if reports and reports[0].kind == "rung":
            report, asha = reports[0], self._asha(batch.assignments[0])
            progress = {"effort": REDUCTION ** (report.rung - 1), "score": report.rung_score}
            if asha.on_trial_result(tune_controller, trial, progress) != self.STOP:
                return self.CONTINUE
        self._starting.discard(trial)
        self.reported.add(trial.trial_id)
        self._finish(batch, reports)
        if result["must_end"]:
            return self.CONTINUE  # The worker will raise next, so that Tune shuts it down.
        self._idle[trial] = time.monotonic()
        return self.NOOP

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        self._idle.pop(trial, None)
        self._starting.discard(trial)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """Pick the newest pending trial, so that no older one takes the worker freed for it."""
        self.has_freed_a_worker, oldest = False, time.monotonic() - IDLE_SECONDS
        self._stop_idle(
            tune_controller, [each for each, since in self._idle.items() if since < oldest]
        )
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        return self._pending[-1] if self._pending else None
