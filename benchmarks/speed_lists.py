"""The fixed lists of trials that `sweep_speed.py` runs, and our stages as a script calls them."""

import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cct.nn.context import Context, threads
from cct.spec.loader import load_spec
from cct.storage.store import Artifact, Key, Store
from cct.storage.upkeep import INPUT_STAGES
from cct.workflows.new_head.planning.inputs import source_key, store_inputs
from cct.workflows.new_head.planning.problem import plan_problem
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.recipe import HeadRecipe
from cct.workflows.new_head.trial.task import Task
from cct.workflows.new_head.trial.trial import run_trial

_COMMON = {
    "space.selection": "mask",
    "space.transfer": "source",
    "space.hidden": 64,
    "space.weight_decay": 1e-3,
    "concepts.colour.role": "suppress",
    "concepts.loop.role": "keep",
    "search": {
        "sampler": "grid",
        "trials": 240,
        "reruns": 0,
        "baselines": "no_edit",
        "baseline_trials": 1,
    },
}
LISTS: dict[str, dict[str, Any]] = {
    "shared": _COMMON
    | {
        "space.zb": [1, 2, 4, 8],
        "space.prototype": ["mean", "zero"],
        "space.learning_rate": [1e-3, 2e-3, 5e-3, 1e-2, 2e-2],
    },
    "unshared": _COMMON
    | {
        "space.zb": list(range(1, 17)),
        "space.prototype": "mean",
        "space.learning_rate": 5e-3,
        "concepts.marker.role": "suppress",
    },
}
"""Overrides of the digits spec. In the first, `marker` gives two masks."""


@dataclass(frozen=True)
class Prepared:
    task: Task
    configs: list[HeadRecipe]
    fits: list[Any]
    features: Path


def prepare(name: str, folder: Path) -> Prepared:
    """Trains the source, and extracts the features once."""
    problem = plan_problem(load_spec("digits", LISTS[name]))
    task = store_inputs(problem, source_key(problem), Store(folder), Context()).task
    configs = [problem.space.draw(draws.get) for draws in problem.space.walk()]
    return Prepared(task, configs, list(map(HeadRecipe.fit, configs)), folder)


class _OwnStore(Store):
    """Shares the features, and nothing that a trial computes."""

    def __init__(self, folder: Path, features: Path) -> None:
        super().__init__(folder)
        self._features = Store(features)

    def read(self, key: Key) -> Artifact | None:
        return self._features.read(key) if key.stage in INPUT_STAGES else super().read(key)


def trial_alone(prepared: Prepared, position: int) -> tuple[float, float, float]:
    """Its accuracy, and when it started and ended."""
    started = time.time()
    with TemporaryDirectory() as scratch, threads(1):
        store = _OwnStore(Path(scratch), prepared.features)
        outcome = run_trial(Trial(prepared.task, prepared.configs[position], 0, store, Context()))
    return float(outcome.scores["accuracy"][0]), started, time.time()


def cpu_seconds(prepared: Prepared, positions: list[int]) -> float:
    """Of these trials in one store, so that each distinct stage counts once."""
    import sklearn.ensemble  # noqa: F401 - importing is no stage

    store, started = Store(prepared.features), time.process_time()
    with threads(1):
        for position in positions:
            run_trial(Trial(prepared.task, prepared.configs[position], 0, store, Context()))
    return time.process_time() - started
