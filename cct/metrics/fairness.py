"""Fairness metrics, which measure how much predictions differ between a concept's values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cct.core.labels import MISSING
from cct.metrics.bootstrap import Draws, ratio
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.extremes import Gap, pairs_of_values
from cct.metrics.intervals.resampled import (
    Correlation,
    Resampled,
    maximal_correlation,
    normal_bounds,
)
from cct.metrics.metric import Metric
from cct.metrics.predictions import Predictions


def _range(by_value: Draws) -> Draws:
    spread = np.fmax.reduce(by_value, axis=-1) - np.fmin.reduce(by_value, axis=-1)
    return np.where((~np.isnan(by_value)).sum(-1) > 1, spread, np.nan)


@dataclass(frozen=True)
class GapMetric(Metric[Predictions]):
    """The largest gap in a rate between a concept's values.

    A binary task uses the positive class. Otherwise the worst one-versus-rest gap counts.
    """

    name: str
    title: str
    meaning: str
    rate: Callable[[Draws, Draws, Draws], Draws]
    """Computes the rate from each class's counts of actual, correct and predicted rows."""
    scope = "suppressed concepts"

    def score(self, predictions: Predictions, concept: str) -> Draws:
        rate, positive = self.rate(*predictions.counts(concept)), predictions.schema.positive
        spread = _range(rate)
        return np.fmax.reduce(spread, axis=1) if positive is None else spread[:, positive]

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        positive = predictions.schema.positive
        return Gap([pairs_of_values(predictions.rates(c)[self.name], positive) for c in concepts])


class _ParityGap(GapMetric):
    """The demographic parity gap. For regression, it is the range of the mean prediction."""

    tasks, has_units = ("classification", "regression"), True

    def score(self, predictions: Predictions, concept: str) -> Draws:
        if predictions.schema.task != "regression":
            return super().score(predictions, concept)
        return _range(
            predictions.means(predictions.predicted, predictions.labels.concepts[concept])
        )

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        if predictions.schema.task != "regression":
            return super().estimate(predictions, concepts, draws)
        return Resampled(draws, normal_bounds(draws, least=0))


PARITY_GAP = _ParityGap(
    "dp_gap",
    "Parity gap",
    "How far the rate of a prediction, or the mean of a predicted number, differs between the "
    "concept's values.",
    lambda rows, right, chosen: ratio(chosen, rows.sum(1, keepdims=True)),
)
TRUE_POSITIVE_GAP = GapMetric(
    "tpr_gap",
    "True-positive gap",
    "How far the share of true cases that are found differs between the concept's values.",
    lambda rows, right, chosen: ratio(right, rows),
)
TRUE_NEGATIVE_GAP = GapMetric(
    "tnr_gap",
    "True-negative gap",
    "How far the share of rightly rejected cases differs between the concept's values.",
    lambda rows, right, chosen: 1 - ratio(chosen - right, rows.sum(1, keepdims=True) - rows),
)


class MaximalCorrelation(Metric[Predictions]):
    title = "Dependence"
    meaning = "How closely predictions follow the concept, from 0 to 1."
    preposition = "on"
    scope = "suppressed concepts"

    def score(self, predictions: Predictions, concept: str) -> Draws:
        return maximal_correlation(predictions.counts(concept).chosen)

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        labels, tables = predictions.labels, []
        for name in concepts:
            units = len(np.unique(labels.units[labels.concepts[name] != MISSING]))
            tables.append(Correlation(predictions.counts(name).chosen, units))
        return Resampled(draws, Correlation.largest(tables))
