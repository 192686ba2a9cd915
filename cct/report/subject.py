"""The sweep that a page is about, with the views of its records that several sections need."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from cct.metric_names import HIGHER_IS_BETTER, family
from cct.results import Results
from cct.spec.schema import Bound

Model = dict[str, Any]
"""The summary's `winner`, or one of its `baselines`."""
Interval = dict[str, float]


@dataclass(frozen=True)
class Subject:
    results: Results
    location: str
    """Without credentials."""

    @property
    def spec(self) -> dict[str, Any]:
        return self.results.spec

    @property
    def summary(self) -> dict[str, Any] | None:
        return self.results.summary

    @property
    def objectives(self) -> list[str]:
        return list(self.spec["objectives"])

    @property
    def constraints(self) -> dict[str, dict[str, float | None]]:
        return dict(self.spec["constraints"])

    @property
    def winner(self) -> Model | None:
        return None if self.summary is None else self.summary["winner"]

    @property
    def baselines(self) -> dict[str, Model]:
        return {} if self.summary is None else self.summary["baselines"]

    @property
    def no_edit(self) -> Model | None:
        return self.baselines.get("no_edit")

    @property
    def models(self) -> dict[str, Model]:
        return {**({"winner": self.winner} if self.winner else {}), **self.baselines}

    @property
    def must_go(self) -> list[str]:
        return [name for name, each in self.spec["concepts"].items() if each["role"] == "suppress"]

    @property
    def suppressed(self) -> list[str]:
        return self.winner["suppress"] if self.winner else []

    @property
    def trials_since_answer(self) -> int:
        if self.summary is None:
            return 0
        return max(0, len(self.results.trials) - int(self.summary["records"]))

    @cached_property
    def searched(self) -> pd.DataFrame:
        """The search trials, whatever became of them."""
        return self.results.trials[self.results.trials["phase"] == "search"]

    @cached_property
    def scored(self) -> pd.DataFrame:
        return self.searched[self.searched["status"] == "ok"]

    def breaks(self, metric: str, value: float) -> bool:
        return metric in self.constraints and Bound(**self.constraints[metric]).excess(value) > 0

    def is_scored(self, metric: str) -> bool:
        column = f"val_{metric}"
        return column in self.scored and bool(self.scored[column].notna().any())

    @cached_property
    def concepts(self) -> list[str]:
        """The most relevant first: those that go, then by effect, then by their tie in training."""
        found = {} if self.summary is None else self.summary["concepts"]

        def relevance(name: str) -> tuple[bool, bool, float, float]:
            concept = found.get(name, {})
            return (
                name in self.must_go,
                name in self.suppressed,
                concept.get("effect", {}).get("mean", 0.0),
                concept.get("association", {}).get("train") or 0.0,
            )

        prefix = "val_group_balanced_accuracy/"  # The spec does not list discovered concepts.
        names = [c.removeprefix(prefix) for c in self.results.trials if c.startswith(prefix)]
        return sorted(found or names, key=relevance, reverse=True)

    @cached_property
    def traded(self) -> list[str]:
        """The first objective, and then what it is traded against."""
        metrics = list(dict.fromkeys([*self.objectives, *self.constraints]))
        if len(metrics) > 1:
            return metrics
        if family(metrics[0]) not in HIGHER_IS_BETTER:
            return [*metrics, "accuracy"]
        others = (f"{kind}/{name}" for name in self.concepts for kind in ("leakage", "dp_gap"))
        return [*metrics, next(filter(self.is_scored, others), f"leakage/{self.concepts[0]}")]
