"""One Ray Tune run for the whole sweep, so that workers stay warm from phase to phase."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune
from ray.exceptions import RayError
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from cct.core.process_state import handling_signals
from cct.executors.executor import Report
from cct.executors.ray.cluster_store import StoreAccess
from cct.executors.ray.scheduler import Scheduler
from cct.executors.ray.slots import Batch, Slots
from cct.executors.ray.worker import TrialWorker
from cct.records.record import Step

LONGEST_ERROR = 400
"""A dead worker's error is cut to this length, because it is quoted in a one-line warning."""
TUNE_RESTARTS = 10
"""Tune is restarted when a lost node crashes it. The limit ends a sweep that fails every time."""
STEPS_TO_START_WORKERS = 3
"""Extra steps of Tune's event loop for launching workers, before data preparation blocks it."""


class _Halt:
    """Holds the exception that ends the run early, to be raised once Tune has cleaned up."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None

    @contextmanager
    def on_error(self) -> Iterator[None]:
        """Keep an exception for later. Tune would blame it on the trial, and carry on."""
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self.reason = self.reason or error

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Make the first signal stop the run between two steps, and a second stop it at once."""

        def handle(_number: int, _frame: object) -> None:
            if self.reason is not None:
                raise KeyboardInterrupt
            self.reason = KeyboardInterrupt()

        with handling_signals(handle):
            yield


class _Unsaved:
    """Keeps an object's state out of Tune's checkpoints. Sweeps resume from cct's own trial log."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


@dataclass
class _EarlyStart:
    """Tracks the empty trials that launch workers early, to import torch while data is prepared."""

    to_send: int
    steps_left: int
    """The steps of Tune's loop left for requesting workers, before the data is prepared."""


@dataclass
class _Run(_Unsaved):
    slots: Slots
    halt: _Halt
    early: _EarlyStart

    def __post_init__(self) -> None:
        self.scheduler = Scheduler(self._finish)

    def _finish(self, batch: Batch, reports: list[Report]) -> None:
        with self.halt.on_error():
            for assignment, report in zip(batch.assignments, reports, strict=False):
                self.slots.finish(assignment, report)
            for assignment in batch.assignments[len(reports) :]:
                self.slots.retry(assignment)

    @property
    def is_over(self) -> bool:
        return self.slots.work.finished or self.halt.reason is not None


class _Assignments(Searcher):
    def __init__(self, run: _Run) -> None:
        super().__init__()
        self._run = run

    def suggest(self, trial_id: str) -> Any:
        run = self._run
        with run.halt.on_error():
            if run.early.to_send:
                run.early.to_send -= 1
                return {"batch": run.slots.empty_batch()}
            # Hold back real trials until the first workers are up, or Tune would launch more.
            is_early = run.early.steps_left or run.scheduler.waits_for_its_first_workers
            may_start = not (is_early or run.is_over or run.scheduler.has_freed_a_worker)
            batch = run.slots.next_batch() if may_start else None
            if batch:
                return {"batch": batch}
        return Searcher.FINISHED if run.is_over else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing, because the scheduler has handled the trial's result already."""

    def save(self, checkpoint_path: str) -> None:
        """Save nothing, because a sweep resumes from its journal."""


@dataclass
class _Watcher(tune.Callback, tune.Stopper):
    run: _Run

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        with self.run.halt.on_error():
            if not self.run.is_over and trial.trial_id not in self.run.scheduler.reported:
                text = (
                    Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
                )
                last_line = text.strip().rpartition("\n")[2][:LONGEST_ERROR]
                for assignment in trial.config["batch"].assignments:
                    self.run.slots.lost(assignment, last_line)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **_: Any
    ) -> None:
        if "step" in result:
            self.run.slots.work.note(trial.config["batch"].assignments[0], Step(*result["step"]))

    def on_step_end(self, iteration: int, trials: list[Trial], **_: Any) -> None:
        early, work = self.run.early, self.run.slots.work
        with self.run.halt.on_error():
            if early.steps_left == 1 and not self.run.is_over:
                with handling_signals():
                    work.prepare()
            early.steps_left = max(0, early.steps_left - 1)
            work.tick()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.run.is_over


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.air", "ray.train")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="ray")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def run_on_tune(slots: Slots, access: StoreAccess, early_workers: int) -> None:
    """Run all trials on Tune, launching `early_workers` workers while the data is prepared.

    If `early_workers` is 0, the caller must prepare the trials' inputs first.
    """
    halt = _Halt()
    steps = early_workers + STEPS_TO_START_WORKERS if early_workers else 0
    early = _EarlyStart(early_workers, steps)
    with TemporaryDirectory(prefix="cct-tune-") as scratch, halt.on_signals(), _quiet():
        for restarts in range(TUNE_RESTARTS + 1):
            run = _Run(slots, halt, early)
            watcher = _Watcher(run)
            try:
                tune.run(
                    tune.with_parameters(TrialWorker, access=access),
                    name=f"cct-{restarts}",
                    search_alg=_Assignments(run),
                    scheduler=run.scheduler,
                    callbacks=[watcher],
                    stop=watcher,
                    num_samples=-1,
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    storage_path=scratch,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                    # The default reporter clears the notebook cell with our progress bars.
                    progress_reporter=tune.CLIReporter(),
                )
                break
            except (RuntimeError, RayError):
                # Some ways of losing a node end Tune's whole run. The sweep's state is intact.
                if restarts == TUNE_RESTARTS:
                    raise
                slots.retry_all()
    if halt.reason is not None:
        raise halt.reason
