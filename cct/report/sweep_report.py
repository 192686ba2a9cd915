"""A sweep's results, prepared for the HTML report and the terminal."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import pandas as pd

from cct.records.baseline_kind import BaselineKind
from cct.records.folder import FIGURES
from cct.records.results import Results
from cct.report.charts import Chart
from cct.report.pictures import Picture, read_pictures
from cct.report.scales import Scale
from cct.spec.schema import Bound

Model = dict[str, Any]
"""The entry in `summary.json` for the winning model or for one baseline."""
Interval = dict[str, float]


class PageSection(NamedTuple):
    """One section of the HTML report. It is left out unless `is_shown` is true."""

    id: str
    title: str
    is_shown: object = True
    template: str = ""
    """The template's file. By default it is named after `id`."""
    leads: bool = False
    """Whether it comes straight after the answer, before the charts and the baselines."""


@dataclass(frozen=True)
class SweepReport:
    """Provides the values for the terminal output and the HTML report. Workflows subclass it."""

    results: Results
    location: str = ""
    """The sweep's folder or URI, without credentials."""
    folder: Path = Path()
    """A local folder with the sweep's pictures."""

    templates: ClassVar[str]
    """The package whose `templates` folder has `winner.html` and the workflow's own sections."""
    glossary: ClassVar[Mapping[str, str]] = {}
    """The terms that this workflow adds to the report's glossary, with their definitions."""

    @classmethod
    def baseline_kinds(cls) -> Mapping[str, BaselineKind]:
        raise NotImplementedError

    @classmethod
    def describe_edit(cls, suppress: list[str], params: Mapping[str, Any]) -> str:
        """Complete the sentence "Suppress ..." with a trial's concepts, layer and method."""
        raise NotImplementedError

    @classmethod
    def headline_of(cls, summary: dict[str, Any]) -> str:
        """Name the metric that says best how useful the model still is."""
        raise NotImplementedError

    @classmethod
    def charts(cls, results: Results) -> Iterator[Chart]:
        """Draw the workflow's own figures, for a sweep or a matrix."""
        return iter(())

    @classmethod
    def captions(cls, concepts: list[str]) -> dict[str, str]:
        """Return the caption of each figure in the HTML report, by its file's stem."""
        return {}

    def heading(self) -> str:
        """Say in one sentence what the winner is."""
        raise NotImplementedError

    def sentences(self) -> list[str]:
        """Describe the winning model's results on the test split, in sentences."""
        raise NotImplementedError

    def subject(self) -> list[str]:
        """Say in a few phrases what the sweep is about, for the line above the report's heading."""
        raise NotImplementedError

    def brief_metrics(self) -> list[str]:
        """List the metrics of the terminal's table."""
        return self.compared_metrics()

    def compared_metrics(self) -> list[str]:
        """List the metrics on which the HTML report compares the winner with the baselines."""
        raise NotImplementedError

    def sections(self) -> list[PageSection]:
        """List the sections that follow the comparison with the baselines."""
        return []

    def flags(self) -> list[str]:
        """List short labels for this sweep's shortcomings, for the overview of a matrix."""
        return []

    def other_rows(self) -> dict[str, Model]:
        """Return extra rows for the report's tables of test metrics, by their titles."""
        return {}

    @property
    def traded(self) -> list[str]:
        """The first objective, followed by the metrics that it is traded against."""
        return list(dict.fromkeys([*self.objectives, *self.constraints]))

    @property
    def front_metrics(self) -> list[str]:
        return self.objectives if len(self.objectives) > 1 else self.traded

    @property
    def reruns(self) -> int:
        """The number of fresh seeds that each finalist was run on."""
        return int(self.results.trials["replicate"].max()) if len(self.results.trials) else 0

    @property
    def concepts(self) -> list[str]:
        return list(self.spec["concepts"])

    @cached_property
    def pictures(self) -> list[Picture]:
        return read_pictures(self.folder / FIGURES, self.captions(self.concepts))

    @classmethod
    def model_name(cls, model: str) -> str:
        return "Winner" if model == "winner" else cls.baseline_kinds()[model].title

    @classmethod
    def untouched_name(cls) -> str:
        return next(name for name, kind in cls.baseline_kinds().items() if kind.is_untouched)

    @property
    def spec(self) -> dict[str, Any]:
        return self.results.spec

    @property
    def summary(self) -> dict[str, Any] | None:
        return self.results.summary

    @property
    def objectives(self) -> list[str]:
        return list((self.summary or self.spec)["objectives"])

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
    def untouched(self) -> Model | None:
        return self.baselines.get(self.untouched_name())

    @property
    def models(self) -> dict[str, Model]:
        return {**({"winner": self.winner} if self.winner else {}), **self.baselines}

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
        """All search trials, failed and pruned ones included."""
        return self.results.trials[self.results.trials["phase"] == "search"]

    @cached_property
    def scored(self) -> pd.DataFrame:
        return self.searched[self.searched["status"] == "ok"]

    def breaks(self, metric: str, value: float) -> bool:
        return metric in self.constraints and Bound(**self.constraints[metric]).excess(value) > 0

    def on_test(self, metrics: Iterable[str]) -> list[str]:
        """Keep those of `metrics` that some model was scored on, each once."""
        tests = [model["test"] for model in self.models.values()]
        return [name for name in dict.fromkeys(metrics) if any(name in test for test in tests)]

    def headline_metrics(self) -> list[str]:
        """List the objectives, the constrained metrics, and the main metric of task quality."""
        assert self.summary is not None
        return self.on_test([*self.objectives, *self.constraints, self.headline_of(self.summary)])

    def every_metric(self) -> list[str]:
        return self.on_test(name for model in self.models.values() for name in model["test"])

    def scale_of(self, metric: str) -> Scale:
        """Return an axis that holds every model's test interval."""
        figures = filter(None, (model["test"].get(metric) for model in self.models.values()))
        return Scale.around(end for figure in figures for end in figure.values())

    def other_warnings(self) -> list[str]:
        """List the warnings that the top of the HTML report does not show already."""
        if self.summary is None:
            return []
        reasons = {better["reason"] for better in self.summary["better_baselines"]}
        return [warning for warning in self.summary["warnings"] if warning not in reasons]

    def is_scored(self, metric: str) -> bool:
        column = f"val_{metric}"
        return column in self.scored and bool(self.scored[column].notna().any())
