"""Accuracy metrics: plain, class-balanced, group-balanced and worst-group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core.labels import MISSING, SMALLEST_SCORED_GROUP, Codes, Labels
from cct.metrics.bootstrap import Draws, cells_of, mean_of_known, ratio
from cct.metrics.comparison import ComparedConcept, ComparedRows, ComparisonSchema
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.extremes import WorstGroup, negated_groups
from cct.metrics.intervals.means import MeanAccuracy
from cct.metrics.metric import Metric, Observations


class Accuracy(Metric[Any]):
    title, preposition = "Accuracy", "under"
    meaning = "The share of rows that the model gets right."
    higher_is_better, worst, measures_the_task = True, 0.0, True

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        has_labels = concept is None or concept.definition.keeps_original
        return has_labels and schema.label_metric == "accuracy"

    def of_rows(self, rows: ComparedRows) -> Tensor:
        counts = rows.labels != MISSING
        if rows.groups is not None:  # For a concept, count only the inputs' transformed copies.
            counts &= ~rows.starts_a_group()
        return torch.where(counts, rows.output.decide(rows.edited) == rows.labels, torch.nan)

    def score(self, observed: Observations, concept: str) -> Draws:
        return observed.rows(self, concept).mean()

    def estimate(self, observed: Observations, concepts: list[str], draws: Draws) -> Estimate:
        return observed.rows(self, next(iter(concepts), "")).as_share()

    def groupings(self, labels: Labels, concepts: Sequence[str]) -> list[Codes]:
        """Return ways to group the rows whose mean group accuracy equals or nears this metric."""
        return [labels.target.clip(max=0)]


class _MeanOverGroups(Accuracy):
    preposition = "by"

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return False

    def estimate(self, observed: Any, concepts: list[str], draws: Draws) -> Estimate:
        labels = observed.labels
        groupings = self.groupings(labels, concepts)
        return MeanAccuracy(observed.right, groupings, labels.units, labels.weights)


class BalancedAccuracy(_MeanOverGroups):
    title = "Balanced accuracy"
    meaning = "Accuracy with every class counting equally."

    def score(self, predictions: Any, concept: str) -> Draws:
        count, shape = predictions.resampler.counts, (predictions.classes,)
        right = count(predictions.target_if_right, shape)
        return mean_of_known(ratio(right, count(predictions.labels.target, shape)), 1)

    def groupings(self, labels: Labels, concepts: Sequence[str]) -> list[Codes]:
        return [labels.target]


class GroupBalancedAccuracy(_MeanOverGroups):
    title = "Group-balanced accuracy"
    meaning = "Accuracy with every group counting equally, so that a shortcut does not pay."
    scope = "every concept"

    def score(self, predictions: Any, concept: str) -> Draws:
        counts = predictions.counts(concept)
        return mean_of_known(ratio(counts.right, counts.rows), (1, 2))

    def combine(self, by_concept: Draws) -> Draws:
        return mean_of_known(by_concept, 0)

    def groupings(self, labels: Labels, concepts: Sequence[str]) -> list[Codes]:
        columns = (labels.concepts[name] for name in concepts)
        return [cells_of(labels.target, codes, int(codes.max()) + 1) for codes in columns]


def _is_scored(predictions: Any, concept: str) -> NDArray[np.bool_]:
    return np.asarray(predictions.sizes(concept) >= SMALLEST_SCORED_GROUP)


class WorstGroupAccuracy(GroupBalancedAccuracy):
    title = "Worst-group accuracy"
    meaning = "Accuracy in the group that fares worst, among those of ten rows or more."
    combine = Metric.combine

    def score(self, predictions: Any, concept: str) -> Draws:
        rows, right, _ = predictions.counts(concept)
        scored = np.where(_is_scored(predictions, concept), ratio(right, rows), np.nan)
        return np.fmin.reduce(scored, axis=(1, 2))

    def estimate(self, predictions: Any, concepts: list[str], draws: Draws) -> Estimate:
        return WorstGroup(
            [
                negated_groups(predictions.rates(c)["tpr_gap"], _is_scored(predictions, c))
                for c in concepts
            ]
        )
