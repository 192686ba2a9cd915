"""Metrics of how much a model's output differs between inputs that differ only in a concept."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, stdtrit

from cct.metrics.bootstrap import Draws, mean_of_known, ratio
from cct.metrics.comparison import ComparedConcept, Comparison, ComparisonSchema, on_templates
from cct.metrics.intervals.bounds import TAIL, Bounds, Estimate
from cct.metrics.intervals.resampled import Resampled, percentile_bounds
from cct.metrics.metric import Metric, Observations, Scope
from cct.metrics.variant_groups import VariantGroups

UNSCORED = np.full(1, np.nan)
WIDEST = math.log(1e6)
"""An interval reaches at most a million times its estimate, so that it cannot overflow."""


class VariantMetric(Metric[Observations]):
    scope: Scope = "unkept concepts"
    needs_variants = True

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is not None

    def bounds(self, groups: Sequence[VariantGroups], draws: Draws, tail: float) -> Bounds:
        """Return the bootstrap interval, widened to cover a t-interval of the metric's logarithm.

        With only a few test words, the bootstrap interval alone is too narrow.
        """
        limits = percentile_bounds(draws, tail)
        low, high = np.nanquantile(draws, ndtr([-1, 1]))
        size = min(each.sample_size for each in groups)
        if low <= 0 or size < 2:
            return limits
        error = math.log(high / low) / 2 * math.sqrt(size / (size - 1))
        factor = math.exp(min(stdtrit(size - 1, 1 - tail) * error, WIDEST))
        return Bounds(min(limits.low, draws[0] / factor), max(limits.high, draws[0] * factor))

    def estimate(self, observed: Observations, concepts: list[str], draws: Draws) -> Estimate:
        groups = list(filter(None, map(observed.variants, concepts)))
        return Resampled(draws, self.bounds(groups, draws, TAIL))


class Spread(VariantMetric):
    title, preposition, scope, tasks = "Spread", "over", "one concept", ()
    meaning = (
        "The standard deviation of the log-odds, scores or unit vectors between variants, or along "
        "a word's score."
    )
    worst, follows_from_decisions = math.inf, False

    def score(self, observed: Observations, concept: str) -> Draws:
        groups = observed.variants(concept)
        return groups.spread(groups.reaction.after) if groups and groups.reaction else UNSCORED


class Sensitivity(VariantMetric):
    title, preposition, tasks = "Sensitivity", "to", ("classification", "regression")
    meaning = (
        "How much the outputs differ between variants of one input, as a share of what they do "
        "without the edit."
    )
    worst, follows_from_decisions = 10.0, False

    def score(self, observed: Observations, concept: str) -> Draws:
        groups = observed.variants(concept)
        if groups is None or groups.reaction is None:
            return UNSCORED
        before, after = groups.spread(groups.reaction.before), groups.spread(groups.reaction.after)
        return np.where(before > 0, ratio(after, before), 1)

    def standard_error(self, draws: Draws) -> float:
        """Estimate the error from quantiles, as resamples with a tiny denominator are outliers."""
        low, high = np.nanquantile(draws, ndtr([-1, 1]))
        return float(high - low) / 2

    def can_be_scored(self, perfect: Observations, concept: str) -> bool:
        return perfect.variants(concept) is not None

    def combine(self, by_concept: Draws) -> Draws:
        """Average over the concepts, so that the search gains from improving any of them."""
        return mean_of_known(by_concept, 0)


class FlipRate(VariantMetric):
    title, preposition = "Flip rate", "for"
    meaning = "The share of pairs of variants whose predictions differ."

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is not None and concept.definition.has_variants

    def score(self, observed: Observations, concept: str) -> Draws:
        groups = observed.variants(concept)
        return UNSCORED if groups is None else groups.flip_rate()

    def bounds(self, groups: Sequence[VariantGroups], draws: Draws, tail: float) -> Bounds:
        if any(each.has_percentiles for each in groups):
            limits = super().bounds(groups, draws, tail)
            return Bounds(limits.low, min(1, limits.high))
        size = min(each.sample_size for each in groups)
        # A sample of this size may show no changed prediction at a true rate of up to `unseen`.
        unseen, limits = 1 - tail ** (1 / size), percentile_bounds(draws, tail)
        return Bounds(min(limits.low, 1 - unseen), max(limits.high, unseen))


class Distance(VariantMetric):
    title, preposition, scope, tasks = "Distance", "over", "one concept", ()
    meaning = "The mean cosine distance between the embeddings of two variants of one input."
    worst, follows_from_decisions = 2.0, False

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        has_variants = concept is not None and concept.definition.has_variants
        return has_variants and "distance" in schema.further_metrics

    def score(self, observed: Observations, concept: str) -> Draws:
        groups = observed.variants(concept)
        return groups.distance(groups.reaction.after) if groups and groups.reaction else UNSCORED


class MeaningKept(Metric[Comparison]):
    title, preposition, tasks = "Meaning kept", "beside", ()
    scope: Scope = "unkept concepts"
    meaning = "The share of their effect that other words keep, in the listed words' places."
    higher_is_better, worst, follows_from_decisions = True, 0.0, False

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is not None and bool(concept.other_word_marks)

    def score(self, observed: Comparison, concept: str) -> Draws:
        """Take the lower of the shares in the user's texts and in templates."""
        marks = observed.schema.concepts[concept].other_word_marks
        return np.asarray(np.min([observed.variants(mark).share_kept() for mark in marks], axis=0))


class OnTemplates(Metric[Comparison]):
    """Scores another metric on a concept's filled templates, and not in the user's own texts."""

    tasks, follows_from_decisions = (), False
    scope: Scope = "one concept"

    def __init__(self, metric: Metric[Observations]) -> None:
        self._metric, self.worst, self.preposition = metric, metric.worst, metric.preposition
        self.title = f"Template {metric.title.lower()}"
        self.meaning = f"{metric.title} on the held-out templates, and not in your own texts."

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is not None and on_templates(concept.name) in concept.further_marks

    def score(self, observed: Comparison, concept: str) -> Draws:
        return self._metric.score(observed, on_templates(concept))

    def estimate(self, observed: Comparison, concepts: list[str], draws: Draws) -> Estimate:
        return self._metric.estimate(observed, list(map(on_templates, concepts)), draws)
