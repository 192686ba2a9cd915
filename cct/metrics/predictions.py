"""A model's predictions on some rows, and the counts that metrics are computed from."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from cct.core.labels import MISSING, Codes, Labels, Schema, contingency, pair_key
from cct.metrics.bootstrap import Draws, Resampler, cells_of, ratio
from cct.metrics.intervals.rates import Rates, rates_by_value
from cct.metrics.row_values import RowValues
from cct.metrics.variant_groups import Reaction, VariantGroups
from cct.targets.kinds import Predicted

RESAMPLED_GROUPS, FEWEST_FOR_GROUPS = 4_000_000, 50
RESAMPLED_ROWS, FEWEST_FOR_ROWS = 8_000_000, 250
"""These cap resamples times groups, and resamples times rows, to bound time and memory.

The minimum numbers of resamples keep the intervals usable.
"""


class GroupCounts(NamedTuple):
    """Counts of rows, each of shape (bootstrap resamples, classes, concept values)."""

    rows: Draws
    right: Draws
    chosen: Draws
    """The counts by predicted class. The other two fields count by true class."""


class Predictions:
    def __init__(
        self,
        predicted: Predicted,
        probed: dict[str, Draws],
        labels: Labels,
        schema: Schema,
        resamples: int,
        judged_on: Sequence[str] = (),
        reaction: Reaction | None = None,
        probabilities: Draws | None = None,
    ) -> None:
        """Hold a model's predictions, with the labels to score them against.

        `probed` holds any probe scores. `reaction` holds the outputs before and after the edit,
        which the sensitivity metric needs.
        """
        groups = len(schema.classes) * max((len(c.values) for c in schema.concepts), default=1)
        if not any(name.partition("/")[0] == "hgr" for name in judged_on):
            by_groups = max(FEWEST_FOR_GROUPS, RESAMPLED_GROUPS // max(1, groups))
            resamples = min(
                resamples, by_groups, max(FEWEST_FOR_ROWS, RESAMPLED_ROWS // len(labels))
            )
            probed = {name: draws[: 1 + resamples] for name, draws in probed.items()}
        self.predicted, self.probed, self.labels, self.schema = predicted, probed, labels, schema
        self.probabilities = probabilities
        self.resampler = Resampler(labels.units, resamples, sample_weights=labels.weights)
        # New rows may have a class that the model does not know.
        self.classes = max(len(schema.classes), int(labels.target.max()) + 1)
        self.right = predicted == labels.target
        self.target_if_right = np.where(self.right, labels.target, MISSING)
        self.counts, self.rates = lru_cache(1)(self._counts), cache(self._rates)
        self.variants, self._reaction = cache(self._variants), reaction

    def decides_like(self, other: object) -> bool:
        return isinstance(other, Predictions) and np.array_equal(self.predicted, other.predicted)

    def rows(self, metric: object, concept: str) -> RowValues:
        """Return whether each row's prediction is correct, whichever metric is asked for."""
        right = np.where(self.labels.target == MISSING, np.nan, self.right)
        return RowValues(right, self.labels.units, self.resampler)

    def _variants(self, concept: str) -> VariantGroups | None:
        groups = self.labels.measurements.get(pair_key(concept), np.zeros((0, 1)))[:, 0]
        rows, reaction = np.flatnonzero(~np.isnan(groups)), self._reaction
        if not len(rows):
            return None
        return VariantGroups(
            groups[rows].astype(np.int64),
            self.predicted[rows],
            reaction and Reaction(reaction.before[rows], reaction.after[rows]),
            len(self.resampler) - 1,
            group_units=self.labels.units[rows],
        )

    def _shape(self, concept: str) -> tuple[int, int]:
        return self.classes, len(self.schema.concept(concept).values)

    def sizes(self, concept: str) -> Codes:
        """Count the rows of each class and concept value, whatever their weights."""
        return contingency(self.labels.target, self.labels.concepts[concept], *self._shape(concept))

    def groups(self, classes: Codes, concept: str) -> Codes:
        """Return each row's group, as a flat index over classes and the concept's values."""
        return cells_of(classes, self.labels.concepts[concept], self._shape(concept)[1])

    def means(self, values: Draws, cells: Codes | None = None) -> Draws:
        """For each bootstrap resample, average the values in each group, or over all rows."""
        cells = np.zeros(len(values), np.int64) if cells is None else cells
        shape, count = (int(cells.max(initial=0)) + 1,), self.resampler.counts
        return ratio(count(cells, shape, values), count(cells, shape))

    def _counts(self, concept: str) -> GroupCounts:
        columns = (self.labels.target, self.target_if_right, self.predicted)
        shape = self._shape(concept)
        return GroupCounts(
            *(self.resampler.counts(self.groups(c, concept), shape) for c in columns)
        )

    def _rates(self, concept: str) -> dict[str, Rates]:
        labels, shape = self.labels, self._shape(concept)
        return rates_by_value(
            self.predicted,
            labels.target,
            labels.concepts[concept],
            labels.units,
            shape,
            self.resampler.sample_weights,
        )
