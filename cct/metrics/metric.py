"""The interface of a metric."""

from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np
from torch import Tensor

from cct.core.labels import Schema, TaskKind
from cct.metrics.bootstrap import Draws
from cct.metrics.comparison import ComparedConcept, ComparedRows, Comparison, ComparisonSchema
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.resampled import Resampled, percentile_bounds
from cct.metrics.predictions import Predictions

Observations = Predictions | Comparison
"""What a model did on some rows: its predictions of labels, or its outputs beside an original's."""
AnySchema = Schema | ComparisonSchema
Observed = TypeVar("Observed", bound=Observations)
Scope = Literal["overall", "every concept", "suppressed concepts", "unkept concepts", "one concept"]


class Metric(Generic[Observed]):
    title: str
    meaning: str
    """One sentence for the report."""
    preposition = "by"
    """The word between the title and a concept's name, as in "Leakage of colour"."""
    higher_is_better = False
    worst = 1.0
    """The value that a sampler is told for a trial that failed."""
    tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    """The kinds of target for which a model with a new head has this metric."""
    measures_the_task = False
    """Whether the metric says how good the model is, and not how it treats a concept."""
    needs_variants = False
    """Whether, under a new head, the metric applies only to concepts that have variants."""
    has_units = False
    """Whether the metric is in a numeric target's own unit."""
    spans_decades = False
    """Whether the metric is best drawn on a logarithmic axis."""
    follows_from_decisions = True
    """Whether two models that predict the same labels always have the same value."""
    scope: Scope = "overall"
    """The concepts that the metric's bare name combines. For one of them, write `name/concept`."""

    def applies(self, schema: AnySchema, concept: str) -> bool:
        """Whether the metric is scored for `concept`, or overall if that is empty."""
        if isinstance(schema, ComparisonSchema):
            return self.compares(schema, schema.concepts.get(concept))
        if schema.task not in self.tasks or bool(concept) == (self.scope == "overall"):
            return False
        return not self.needs_variants or schema.concept(concept).has_variants

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        """Whether a comparison with the original has this metric, for `concept` or overall."""
        return False

    def of_rows(self, rows: ComparedRows) -> Tensor | None:
        """In a comparison, reduce a batch's outputs to one number a row, which `score` reads."""
        return None

    def score(self, observed: Observed, concept: str) -> Draws:
        """Return the value and its resamples, or NaN if these rows do not allow the metric."""
        raise NotImplementedError

    def combine(self, by_concept: Draws) -> Draws:
        """Reduce (concepts, draws) to the draws of the bare name. By default the worst counts."""
        return (np.fmin if self.higher_is_better else np.fmax).reduce(by_concept)

    def estimate(self, observed: Observed, concepts: list[str], draws: Draws) -> Estimate:
        """Return what the intervals are made from. By default they are bootstrap percentiles."""
        return Resampled(draws, percentile_bounds(draws))

    def standard_error(self, draws: Draws) -> float:
        return float(np.nanstd(draws))

    def can_be_scored(self, perfect: Observed, concept: str) -> bool:
        """Whether the labels allow the metric, judged on perfect predictions."""
        return not np.isnan(self.score(perfect, concept)[0])
