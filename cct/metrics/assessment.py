"""Scoring a finished model, with intervals, on rows that nothing was chosen on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cct.core.labels import MISSING, Concept
from cct.metrics import all_scores, concepts_behind, family, metric_of
from cct.metrics.bootstrap import Draws
from cct.metrics.intervals.bounds import TAIL, Bounds, Estimate
from cct.metrics.intervals.resampled import probe_bounds
from cct.metrics.predictions import Predictions
from cct.metrics.readability import ProbedMetric, by_probe, unit_step
from cct.metrics.regression import squared_errors

Intervals = dict[str, dict[str, float]]

CLEARLY_BELOW_CHANCE = -0.1


@dataclass(frozen=True)
class Assessment:
    """One model on one set of rows. Every result is made of plain JSON values, without NaN."""

    predictions: Predictions

    @cached_property
    def scores(self) -> dict[str, Draws]:
        return {n: d for n, d in all_scores(self.predictions).items() if not np.isnan(d[0])}

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        def estimate(name: str) -> Estimate:
            behind = concepts_behind(name, self.predictions.schema)
            scored = [concept for concept in behind if f"{family(name)}/{concept}" in self.scores]
            return metric_of(name).estimate(self.predictions, scored, self.scores[name])

        return {name: estimate(name) for name in self.scores}

    def intervals(self) -> Intervals:
        """The 95% interval of every metric that can be scored."""
        return {n: own.bounds().around(self.scores[n][0]) for n, own in self._estimates.items()}

    def minus(self, other: "Assessment") -> Intervals:
        """This model's metrics less those of another on the same rows, with paired intervals."""
        alike = np.array_equal(self.predictions.predicted, other.predictions.predicted)
        differences = {}
        for name, own in self._estimates.items():
            if name in other._estimates:
                is_zero = alike and not isinstance(metric_of(name), ProbedMetric)
                bounds = Bounds(0, 0) if is_zero else own.minus(other._estimates[name])
                differences[name] = bounds.around(self.scores[name][0] - other.scores[name][0])
        return differences

    def group_accuracy(self) -> dict[str, list[dict[str, Any]]]:
        """Each concept's groups that have rows, among the classes that the model knows."""
        classes = self.predictions.schema.classes
        if self.predictions.schema.task != "classification":
            return {name: [] for name in self.predictions.schema.names()}
        groups = {}
        for concept in self.predictions.schema.concepts:
            rates = self.predictions.rates(concept.name)["tpr_gap"]
            low, high = rates.limits(TAIL)
            groups[concept.name] = [
                {
                    "class": classes[c],
                    "value": concept.values[v],
                    "rows": int(rates.rows[c, v]),
                    "accuracy": Bounds(low[c, v], high[c, v]).around(rates.rate[c, v]),
                }
                for c, v in np.argwhere(rates.rows[: len(classes)])
            ]
        return groups

    def by_value(self) -> dict[str, list[dict[str, Any]]]:
        """What the model does to the rows of each of a concept's values."""
        predictions, schema = self.predictions, self.predictions.schema
        if schema.task == "none":
            return {name: [] for name in schema.names()}
        if schema.task == "regression":
            figures = {
                "mean": schema.origin + predictions.predicted,
                "rmse": squared_errors(predictions),
            }
        else:
            figures = {"accuracy": predictions.right}
            if schema.positive is not None:
                figures["positive_rate"] = predictions.predicted == schema.positive

        def described(concept: Concept, code: int) -> dict[str, Any]:
            own = predictions.labels.concepts[concept.name] == code
            means = {name: float(values[own].mean()) for name, values in figures.items()}
            means |= {"rmse": means["rmse"] ** 0.5} if "rmse" in means else {}
            return {"value": concept.values[code], "rows": int(own.sum()), **means}

        return {
            concept.name: [
                described(concept, code)
                for code in np.unique(predictions.labels.concepts[concept.name])
                if code != MISSING
            ]
            for concept in schema.concepts
        }

    def probes(self) -> dict[str, dict[str, float]]:
        """Each probe's own leakage, which may be negative. Unscored concepts are left out."""
        probed = self.predictions.probed
        return {
            concept: {probe: float(draws[0]) for probe, draws in found.items()}
            for concept in self.predictions.schema.names()
            if (found := by_probe(probed, "leakage", concept))
        }

    def below_chance(self) -> list[tuple[str, str]]:
        """The (concept, probe) pairs whose leakage is clearly under zero, and not by luck.

        A probe that is reliably wrong has found the concept, with its sign turned between folds.
        """
        probed, found = self.predictions.probed, self.probes()
        tail = TAIL / max(1, sum(map(len, found.values())))
        return [
            (concept, probe)
            for concept in found
            for probe, draws in by_probe(probed, "leakage", concept).items()
            if draws[0] <= CLEARLY_BELOW_CHANCE
            and probe_bounds(draws, unit_step(probed, "leakage", concept), tail).high < 0
        ]
