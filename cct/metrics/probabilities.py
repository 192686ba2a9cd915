"""Metrics of a classifier's probabilities: how well they rank rows, and whether they are true."""

import numpy as np

from cct.core.labels import Codes, Schema
from cct.metrics.bootstrap import Draws, cells_of, mean_of_known, ratio
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.resampled import Resampled, normal_bounds
from cct.metrics.metric import AnySchema, Metric
from cct.metrics.predictions import Predictions

MOST_RANKED_CLASSES = 20
"""Each class is ranked against the rest, which would be slow for more classes."""

RESAMPLED_RANKS = 256
"""Resamples rank the scores in this many bins, which bounds their memory. The estimate is exact."""

CALIBRATION_BINS = 10
"""Calibration is usually reported over ten bins of equal width."""


class _OfProbabilities(Metric[Predictions]):
    follows_from_decisions = False

    def _score(self, predictions: Predictions, probabilities: Draws) -> Draws:
        raise NotImplementedError

    def score(self, predictions: Predictions, concept: str) -> Draws:
        if predictions.probabilities is None:
            return np.full(len(predictions.resampler), np.nan)
        return self._score(predictions, predictions.probabilities)

    def can_be_scored(self, perfect: Predictions, concept: str) -> bool:
        return len(np.unique(perfect.labels.target)) > 1


def _area(counts: Draws) -> Draws:
    """Return the area under the ROC curve, from counts of shape (..., 2, ranks)."""
    negatives, positives = counts[..., 0, :], counts[..., 1, :]
    beaten = negatives.cumsum(-1) - negatives / 2
    return ratio((positives * beaten).sum(-1), positives.sum(-1) * negatives.sum(-1))


class RocAuc(_OfProbabilities):
    title = "ROC AUC"
    meaning = "The chance that a row of a class scores higher for it than a row of another class."
    higher_is_better, worst = True, 0.0

    def applies(self, schema: AnySchema, concept: str) -> bool:
        is_narrow = isinstance(schema, Schema) and len(schema.classes) <= MOST_RANKED_CLASSES
        return is_narrow and super().applies(schema, concept)

    def _score(self, predictions: Predictions, probabilities: Draws) -> Draws:
        positive, resampler = predictions.schema.positive, predictions.resampler

        def against_the_rest(code: int) -> Draws:
            is_own: Codes = (predictions.labels.target == code).astype(np.int64)
            ranks = np.unique(probabilities[:, code], return_inverse=True)[1]
            count = int(ranks.max()) + 1
            cells = cells_of(is_own, ranks, count)
            by_rank = np.bincount(cells, resampler.sample_weights, 2 * count).astype(np.float64)
            exact = _area(by_rank.reshape(2, -1))
            bins = cells_of(is_own, ranks * RESAMPLED_RANKS // count, RESAMPLED_RANKS)
            draws = _area(resampler.counts(bins, (2, RESAMPLED_RANKS)))
            return (draws - draws[0] + exact).clip(0, 1)

        codes = range(probabilities.shape[1]) if positive is None else [positive]
        return mean_of_known(np.stack([against_the_rest(code) for code in codes]), 0)


class CalibrationError(_OfProbabilities):
    title = "Calibration error"
    meaning = "How far the stated probabilities lie from the shares of rows that turn out so."

    def _score(self, predictions: Predictions, probabilities: Draws) -> Draws:
        positive, count = predictions.schema.positive, predictions.resampler.counts
        said = probabilities.argmax(1) if positive is None else positive
        chances = probabilities[np.arange(len(probabilities)), said]
        bins = (chances * CALIBRATION_BINS).astype(np.int64).clip(0, CALIBRATION_BINS - 1)
        misses = count(bins, (CALIBRATION_BINS,), chances - (predictions.labels.target == said))
        return ratio(abs(misses).sum(1), count(bins, (CALIBRATION_BINS,)).sum(1))

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        return Resampled(draws, normal_bounds(draws, least=0))
