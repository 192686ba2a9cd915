"""One Ray Tune run for the whole sweep, so that workers stay warm from phase to phase."""

import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune
from ray.exceptions import RayError
from ray.tune.experiment import Trial
from ray.tune.search import Searcher

from cct.search.attempt import Pause
from cct.search.cluster_store import StoreAccess
from cct.search.dispatch import Dispatcher
from cct.search.scheduler import Scheduler
from cct.search.signals import handling_signals
from cct.search.worker import StuckError, TrialWorker
from cct.task import Task

MOST_CHARACTERS = 400
TUNE_RESTARTS = 10


class _RunOverError(Exception):
    """Leaves Tune's loop. It then frees its workers, but writes no final state of every trial."""


class _Halt:
    """Why the run must end early, to be raised once Tune has cleaned up."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None

    @contextmanager
    def on_error(self) -> Iterator[None]:
        """Tune would take an error of ours for the trial's, and carry on."""
        try:
            yield
        except Exception as error:
            self.reason = self.reason or error

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """The first signal stops the run between two steps; a second does so at once."""

        def handle(_number: int, _frame: object) -> None:
            if self.reason is not None:
                raise KeyboardInterrupt
            self.reason = KeyboardInterrupt()

        with handling_signals(handle):
            yield


class _Unsaved:
    """Tune pickles its searcher and callbacks now and then. Ours are rebuilt from the journal."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Orders(_Unsaved, Searcher):
    def __init__(self, dispatcher: Dispatcher, halt: _Halt) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._halt = halt

    def suggest(self, trial_id: str) -> Any:
        with self._halt.on_error():
            if self._halt.reason is None and (order := self._dispatcher.next_order()):
                return {"order": order}
        return Searcher.FINISHED if self._dispatcher.finished or self._halt.reason else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Reports` hears of this, with more to go on."""

    def save(self, checkpoint_path: str) -> None:
        """The journal is the checkpoint."""


class _Reports(_Unsaved, tune.Callback):
    def __init__(self, dispatcher: Dispatcher, halt: _Halt, tick: Callable[[], None]) -> None:
        self._dispatcher = dispatcher
        self._halt = halt
        self._tick = tick

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        # Tune keeps every trial's last result and its running means, which add up over thousands.
        report = trial.last_result.pop("report")
        trial.run_metadata.metric_n_steps.clear()
        trial.run_metadata.metric_analysis.clear()
        with self._halt.on_error():
            if isinstance(order := trial.config["order"], Pause):
                self._dispatcher.pause_ended()
            else:
                self._dispatcher.reported(order, report)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        with self._halt.on_error():
            if isinstance(trial.config["order"], Pause):
                self._dispatcher.pause_ended()
            elif self._halt.reason is None:
                # Tune hands the error over only as a file.
                text = (
                    Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
                )
                stuck = re.search(f"{StuckError.__name__}: (.*)", text)
                cause = stuck[1] if stuck else text.strip().rpartition("\n")[2][:MOST_CHARACTERS]
                self._dispatcher.lost(trial.config["order"], cause, is_final=bool(stuck))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        with self._halt.on_error():
            self._tick()
        if self._dispatcher.finished or self._halt.reason:
            raise _RunOverError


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


def run_trials(
    dispatcher: Dispatcher, tasks: list[Task], access: StoreAccess, tick: Callable[[], None]
) -> None:
    """Returns when the plans are finished. `tick` is called several times a second."""
    halt = _Halt()
    with TemporaryDirectory(prefix="cct-tune-") as scratch, halt.on_signals(), _quiet():
        for restarts in range(TUNE_RESTARTS + 1):
            try:
                tune.run(
                    tune.with_parameters(TrialWorker, tasks=tasks, access=access),
                    name=f"cct-{restarts}",
                    search_alg=_Orders(dispatcher, halt),
                    scheduler=Scheduler(),
                    callbacks=[_Reports(dispatcher, halt, tick)],
                    num_samples=-1,
                    reuse_actors=True,
                    raise_on_failed_trial=False,
                    storage_path=scratch,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    verbose=0,
                )
            except _RunOverError:
                break
            except (RuntimeError, RayError):
                # Some ways of losing a node end Tune's whole run. The plan is intact.
                if restarts == TUNE_RESTARTS:
                    raise
                dispatcher.recall_orders()
    if halt.reason is not None:
        raise halt.reason
