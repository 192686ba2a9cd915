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
from cct.spec.schema import Bound

Observations = Predictions | Comparison
"""What a model did on some rows: its predictions of labels, or its outputs beside an original's."""
AnySchema = Schema | ComparisonSchema
Observed = TypeVar("Observed", bound=Observations)
Scope = Literal["overall", "every concept", "suppressed concepts", "unkept concepts", "one concept"]


class Metric(Generic[Observed]):
    title: str
    meaning: str
    """One sentence that explains the metric in the report."""
    preposition = "by"
    """The word between the title and a concept's name, as in "Leakage of colour"."""
    higher_is_better = False
    worst = 1.0
    """The value reported to the hyperparameter sampler when a trial fails."""
    tasks: ClassVar[tuple[TaskKind, ...]] = ("classification",)
    """The kinds of prediction task to which the metric applies, in sweeps that train a new head."""
    measures_the_task = False
    """Whether the metric says how good the model is, and not how it treats a concept."""
    needs_variants = False
    """Whether the metric needs inputs that differ only in the concept, if a new head is trained."""
    has_units = False
    """Whether the metric is in a numeric target's own unit."""
    spans_decades = False
    """Whether the metric is best drawn on a logarithmic axis."""
    follows_from_decisions = True
    """Whether two models that predict the same labels always have the same value."""
    scope: Scope = "overall"
    """Which concepts the overall metric combines. The metric for just one is `name/concept`."""

    def applies(self, schema: AnySchema, concept: str) -> bool:
        """Whether the metric is scored for `concept`, or overall if that is empty."""
        if isinstance(schema, ComparisonSchema):
            return self.compares(schema, schema.concepts.get(concept))
        if schema.task not in self.tasks or bool(concept) == (self.scope == "overall"):
            return False
        return not self.needs_variants or schema.concept(concept).has_variants

    def compares(self, schema: ComparisonSchema, concept: ComparedConcept | None) -> bool:
        """Whether the metric applies when an edited model is compared with its original.

        `concept` is None for the overall metric.
        """
        return False

    def of_rows(self, rows: ComparedRows) -> Tensor | None:
        """Reduce an edited and an original model's outputs to one number a row, for `score`."""
        return None

    def score(self, observed: Observed, concept: str) -> Draws:
        """Return the metric on the rows and on each bootstrap resample, or NaN if undefined."""
        raise NotImplementedError

    def combine(self, by_concept: Draws) -> Draws:
        """Combine scores of shape (concepts, resamples) over concepts, by default to the worst."""
        return (np.fmin if self.higher_is_better else np.fmax).reduce(by_concept)

    def estimate(self, observed: Observed, concepts: list[str], draws: Draws) -> Estimate:
        """Return an object that gives confidence intervals, by default bootstrap percentiles."""
        return Resampled(draws, percentile_bounds(draws))

    def wanted(self, bound: Bound) -> float | None:
        """Return the worst value that a bound allows: its `min` if higher is better, else `max`."""
        return bound.min if self.higher_is_better else bound.max

    def standard_error(self, draws: Draws) -> float:
        return float(np.nanstd(draws))

    def can_be_scored(self, perfect: Observed, concept: str) -> bool:
        """Whether the metric is defined on these labels, even given perfect predictions."""
        return not np.isnan(self.score(perfect, concept)[0])
