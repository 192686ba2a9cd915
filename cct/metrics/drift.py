"""How far an edited model has moved from its original."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import MISSING
from cct.metrics.bootstrap import Draws
from cct.metrics.comparison import (
    ORDINARY,
    ComparedConcept,
    ComparedRows,
    Comparison,
    ComparisonSchema,
)
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.metric import Metric
from cct.nn.groups import group_means


class RowMetric(Metric[Comparison]):
    """A metric that is computed for each ordinary input, and then averaged."""

    tasks, follows_from_decisions = (), False

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is None

    def score(self, observed: Comparison, concept: str) -> Draws:
        return observed.rows(self, concept).mean()


class Drift(RowMetric):
    title = "Drift"
    meaning = (
        "How far the outputs on ordinary inputs without a listed word are from the original's: "
        "the KL divergence, the cosine distance of embeddings, or the correlation that scores lose."
    )
    worst, spans_decades = 10.0, True

    def of_rows(self, rows: ComparedRows) -> Tensor:
        drift = rows.output.divergence(rows.original, rows.edited).clamp_min(0)
        return drift.where(~rows.may_change, torch.nan)


class VariantDrift(Drift):
    title, preposition, scope = "Variant drift", "for", "unkept concepts"
    meaning = "The drift of the variants' mean output. Variants could agree by all saturating."

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is not None and concept.definition.writes_inputs

    def of_rows(self, rows: ComparedRows) -> Tensor:
        assert rows.groups is not None
        before, after = (group_means(each, rows.groups) for each in (rows.original, rows.edited))
        drift = super().of_rows(replace(rows, original=before, edited=after))
        return drift.where(rows.starts_a_group(), torch.nan)


class Agreement(RowMetric):
    title = "Agreement"
    meaning = (
        "The share of ordinary inputs that get the original's prediction or nearest neighbour. For "
        "scores, the rank correlation with the original's."
    )
    higher_is_better, worst = True, 0.0

    def of_rows(self, rows: ComparedRows) -> Tensor:
        return rows.output.agreement(rows.original, rows.edited)

    def estimate(self, observed: Comparison, concepts: list[str], draws: Draws) -> Estimate:
        if observed.rows(AGREEMENT, ORDINARY).values.dtype == bool:
            return observed.rows(self, ORDINARY).as_share()
        return super().estimate(observed, concepts, draws)


AGREEMENT = Agreement()


class ListedAgreement(Agreement):
    title = "Agreement with a listed word"
    meaning = (
        "The agreement on the ordinary texts that hold a listed word. These are meant to change, "
        "and they change for the worse where the word itself decides the answer."
    )

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is None and any(each.other_word_marks for each in schema.concepts.values())

    def of_rows(self, rows: ComparedRows) -> Tensor:
        return super().of_rows(rows).double().where(rows.may_change, torch.nan)


class Perplexity(RowMetric):
    title, meaning = "Perplexity", "The perplexity on a sample of the ordinary texts' tokens."
    worst, measures_the_task = math.inf, True

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        return concept is None and schema.label_metric == "perplexity"

    def of_rows(self, rows: ComparedRows) -> Tensor:
        losses = torch.nn.functional.cross_entropy(
            rows.edited, rows.labels, reduction="none", ignore_index=MISSING
        )
        return losses.where(rows.labels != MISSING, torch.nan)

    def score(self, observed: Comparison, concept: str) -> Draws:
        return np.exp(super().score(observed, concept))
