"""Which kind of interval each metric gets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cct.labels import MISSING, Codes, Labels, Schema
from cct.metric_names import GAPS, GROUP_METRICS, LEAKAGES
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.extremes import Gap, WorstGroup, negated_groups, pairs_of_values
from cct.metrics.intervals.means import MeanAccuracy
from cct.metrics.intervals.rates import Rates, rates_by_value
from cct.metrics.intervals.resampled import (
    Correlation,
    Resampled,
    best_probe_bounds,
    percentile_bounds,
)
from cct.metrics.leakage import by_probe, unit_step
from cct.metrics.predictions import class_count
from cct.metrics.resampling import Draws, Resampler, cells_of


@dataclass(frozen=True)
class Estimates:
    """Of one model on one set of rows. `scores` are its `all_scores`."""

    predicted: Codes
    probed: dict[str, Draws]
    labels: Labels
    schema: Schema
    scores: dict[str, Draws]

    @cached_property
    def by_metric(self) -> dict[str, Estimate]:
        """The metrics that can be scored."""
        return {n: self._of(n) for n, draws in self.scores.items() if not np.isnan(draws[0])}

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        classes = class_count(self.labels, self.schema)
        return {concept.name: (classes, len(concept.values)) for concept in self.schema.concepts}

    @cached_property
    def rates(self) -> dict[str, dict[str, Rates]]:
        """By concept, then by gap."""
        target, concepts, units = self.labels.target, self.labels.concepts, self.labels.units
        return {
            name: rates_by_value(self.predicted, target, concepts[name], units, shape)
            for name, shape in self._shapes.items()
        }

    def _cells(self, classes: Codes, concept: str) -> Codes:
        return cells_of(classes, self.labels.concepts[concept], self._shapes[concept][1])

    @cached_property
    def _correlations(self) -> dict[str, Correlation]:
        units = self.labels.units
        resampler = Resampler(units, len(self.scores["accuracy"]) - 1)
        return {
            name: Correlation(
                resampler.counts(self._cells(self.predicted, name), shape),
                len(np.unique(units[self.labels.concepts[name] != MISSING])),
            )
            for name, shape in self._shapes.items()
            if not np.isnan(self.scores[f"hgr/{name}"][0])
        }

    def _of(self, metric: str) -> Estimate:
        target, units, draws = self.labels.target, self.labels.units, self.scores[metric]
        right = self.predicted == target
        if metric == "accuracy":
            return MeanAccuracy(right, [np.where(target == MISSING, MISSING, 0)], units)
        if metric == "balanced_accuracy":
            return MeanAccuracy(right, [target], units)
        if metric == "target_mi":
            return Resampled(draws, percentile_bounds(draws))

        family, _, named = metric.partition("/")
        spanned = self.schema.names() if family in GROUP_METRICS else self.schema.names("suppress")
        concepts = [
            name
            for name in ([named] if named else spanned)
            if not np.isnan(self.scores[f"{family}/{name}"][0])
        ]
        if family == "group_balanced_accuracy":
            return MeanAccuracy(right, [self._cells(target, name) for name in concepts], units)
        if family == "worst_group_accuracy":
            return WorstGroup([negated_groups(self.rates[name]["tpr_gap"]) for name in concepts])
        if family in GAPS:
            positive = self.schema.positive
            return Gap([pairs_of_values(self.rates[name][family], positive) for name in concepts])
        if family == "hgr":
            return Resampled(draws, Correlation.largest([self._correlations[c] for c in concepts]))
        if family in LEAKAGES:
            probes = [
                (own, unit_step(self.probed, family, name))
                for name in concepts
                for own in by_probe(self.probed, family, name).values()
            ]
            return Resampled(draws, best_probe_bounds(probes))
        return Resampled(draws, percentile_bounds(draws))
