"""Fairness metrics, which measure how much predictions differ between a concept's values."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from cct.core.labels import MISSING, SMALLEST_SCORED_GROUP
from cct.metrics.bootstrap import Draws, ratio
from cct.metrics.intervals.bounds import TAIL, Bounds, Estimate
from cct.metrics.intervals.extremes import Gap, Terms, pairs_of_values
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


def _all_pairs(predictions: Predictions, concept: str, gap: str) -> Terms | None:
    """Return the pairs of rates that a gap compares, or None if some group has no rows."""
    rates, schema = predictions.rates(concept)[gap], predictions.schema
    compared = range(len(schema.classes)) if schema.positive is None else [schema.positive]
    return pairs_of_values(rates, schema.positive) if rates.rows[compared].all() else None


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

    def limit(self, predictions: Predictions, concept: str, tail: float) -> float:
        """Return the one-sided confidence limit on the unfair side.

        A bound holds only if it does for every pair of groups, so pairs need no correction.
        """
        pairs = _all_pairs(predictions, concept, self.name)
        return 1.0 if pairs is None else min(1.0, float(pairs.limits(tail)[1].max()))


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

    def limit(self, predictions: Predictions, concept: str, tail: float) -> float:
        if predictions.schema.task != "regression":
            return super().limit(predictions, concept, tail)
        fewest = predictions.sizes(concept).sum(0).min()
        if fewest < SMALLEST_SCORED_GROUP:  # So few rows show nothing of their spread.
            return float(np.ptp(predictions.predicted))
        means = predictions.means(predictions.predicted, predictions.labels.concepts[concept])
        gaps = means[:, :, None] - means[:, None]
        return float((gaps[0] - stdtrit(fewest - 1, tail) * np.nanstd(gaps, 0)).max())


class _ParityRatio(GapMetric):
    higher_is_better, worst = True, 0.0

    def score(self, predictions: Predictions, concept: str) -> Draws:
        rate, positive = self.rate(*predictions.counts(concept)), predictions.schema.positive
        highest, spread = np.fmax.reduce(rate, axis=-1), _range(rate)
        ratios = 1 - spread / np.where(highest > 0, highest, 1)
        return np.fmin.reduce(ratios, axis=1) if positive is None else ratios[:, positive]

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        positive = predictions.schema.positive
        pairs = [pairs_of_values(predictions.rates(c)["dp_gap"], positive) for c in concepts]
        comparisons = sum(len(each.first) for each in pairs) / 2
        low = min(each.ratio_limits(TAIL)[0].min() for each in pairs)
        high = min(each.ratio_limits(TAIL / comparisons)[1].min() for each in pairs)
        return Resampled(draws, Bounds(low, min(1.0, high)))

    def limit(self, predictions: Predictions, concept: str, tail: float) -> float:
        pairs = _all_pairs(predictions, concept, "dp_gap")
        return 0.0 if pairs is None else float(pairs.ratio_limits(tail)[0].min())


PARITY_GAP = _ParityGap(
    "dp_gap",
    "Parity gap",
    "How far the rate of a prediction, or the mean of a predicted number, differs between the "
    "concept's values.",
    lambda rows, right, chosen: ratio(chosen, rows.sum(1, keepdims=True)),
)
PARITY_RATIO = _ParityRatio(
    "dp_ratio",
    "Parity ratio",
    "The lowest rate of a prediction among the concept's values, over the highest. The four-fifths "
    "rule asks for 0.8.",
    PARITY_GAP.rate,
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
