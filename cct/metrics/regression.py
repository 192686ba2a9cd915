"""The errors of a model that predicts a number."""

import math

import numpy as np

from cct.core.labels import SMALLEST_SCORED_GROUP
from cct.metrics.bootstrap import Draws, mean_of_known, ratio
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.resampled import Resampled, normal_bounds
from cct.metrics.metric import Metric
from cct.metrics.predictions import Predictions


def squared_errors(predictions: Predictions) -> Draws:
    return np.square(predictions.predicted - predictions.labels.numbers)


def _variance(predictions: Predictions) -> Draws:
    centred = predictions.labels.numbers - predictions.labels.numbers.mean()
    return (predictions.means(centred**2) - predictions.means(centred) ** 2)[:, 0]


class RootMeanSquaredError(Metric[Predictions]):
    title = "Error (RMSE)"
    meaning = "The root of the mean squared error, in the target's unit."
    tasks, worst = ("regression",), math.inf
    measures_the_task = has_units = True

    def score(self, predictions: Predictions, concept: str) -> Draws:
        return np.sqrt(predictions.means(squared_errors(predictions))[:, 0])


class MeanAbsoluteError(RootMeanSquaredError):
    title = "Absolute error"
    meaning = "The mean distance between prediction and truth, in the target's unit."

    def score(self, predictions: Predictions, concept: str) -> Draws:
        return predictions.means(np.sqrt(squared_errors(predictions)))[:, 0]


class WorstGroupError(RootMeanSquaredError):
    title = "Worst-group error"
    meaning = "The RMSE for the concept's value that fares worst, among those of ten rows or more."
    scope = "every concept"

    def score(self, predictions: Predictions, concept: str) -> Draws:
        codes = predictions.labels.concepts[concept]
        errors = np.sqrt(predictions.means(squared_errors(predictions), codes))
        is_scored = np.bincount(codes[codes >= 0], minlength=1) >= SMALLEST_SCORED_GROUP
        return np.fmax.reduce(np.where(is_scored, errors, np.nan), axis=1)

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        return Resampled(draws, normal_bounds(draws, least=0))


class ExplainedVariance(Metric[Predictions]):
    title = "Explained variance (R²)"
    meaning = "The share of the target's variance that the model explains."
    tasks, worst = ("regression",), -math.inf
    higher_is_better = measures_the_task = True

    def _squared_error(self, predictions: Predictions, concept: str) -> Draws:
        return predictions.means(squared_errors(predictions))[:, 0]

    def score(self, predictions: Predictions, concept: str) -> Draws:
        return 1 - ratio(self._squared_error(predictions, concept), _variance(predictions))


class GroupBalancedExplainedVariance(ExplainedVariance):
    title = "Group-balanced R²"
    meaning = (
        "R² with each quarter of the target's values counting equally for each value of a concept, "
        "so that a shortcut does not pay."
    )
    scope = "every concept"

    def _squared_error(self, predictions: Predictions, concept: str) -> Draws:
        groups = predictions.groups(predictions.labels.target, concept)
        return mean_of_known(predictions.means(squared_errors(predictions), groups), 1)

    def combine(self, by_concept: Draws) -> Draws:
        return mean_of_known(by_concept, 0)
