"""Tune's scheduler: which pending trial gets a free worker, and which trials stop early."""

from typing import Any

from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler, TrialScheduler

from cct.search.attempt import RUNGS, Report

REDUCTION = 3


class Scheduler(FIFOScheduler):
    def __init__(self) -> None:
        super().__init__()
        self._pending: list[Trial] = []
        self._halving: dict[tuple[int, str | None], ASHAScheduler] = {}

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._pending.append(trial)
        if trial.config["order"].may_stop_early:
            self._halving_of(trial).on_trial_add(tune_controller, trial)

    def _halving_of(self, trial: Trial) -> ASHAScheduler:
        """Trials compete only with those of their own sweep, and baseline."""
        order = trial.config["order"]
        if (arm := (order.lane, order.job.baseline)) not in self._halving:
            self._halving[arm] = ASHAScheduler(
                time_attr="effort",
                metric="score",
                mode="max",
                grace_period=1,
                reduction_factor=REDUCTION,
                max_t=REDUCTION ** len(RUNGS),
            )
        return self._halving[arm]

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        report: Report | None = result["report"]
        if report is None or report.kind != "rung":
            return TrialScheduler.CONTINUE
        progress = {"effort": REDUCTION ** (report.rung - 1), "score": report.rung_score}
        return self._halving_of(trial).on_trial_result(tune_controller, trial, progress)

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest. An older one would take the free worker, and cancel its own."""
        self._pending = [trial for trial in self._pending if trial.status == Trial.PENDING]
        return self._pending[-1] if self._pending else None
