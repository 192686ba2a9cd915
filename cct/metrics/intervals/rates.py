"""Confidence intervals for rates by class and group, on rows that may be clustered."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import betaincinv

from cct.core.labels import MISSING, Codes
from cct.metrics.bootstrap import ratio
from cct.metrics.intervals.bounds import PSEUDO_DISCORDANT, Numbers, few_units_penalty

ROUNDING = 1e-9
"""Sums of weights that should cancel may leave this much."""


@dataclass(frozen=True)
class Rates:
    """Holds a rate for each class and concept value, with cluster-robust intervals.

    A unit is a cluster of related rows, and counts are kept by part: the rows of one unit that have
    one concept value. Results have the shape (classes, values), with NaN where there are no rows.
    """

    hits: csr_array
    """The rates' numerators, of shape (classes, combinations of a cluster and a concept value)."""
    class_rows: csr_array
    shared_rows: Numbers
    """Each denominator is `class_rows` plus this count, which all classes share."""
    value_of_part: csr_array

    def _by_value(self, by_part: csr_array) -> Numbers:
        return (by_part @ self.value_of_part).toarray()

    def _times_rows(self, counts: csr_array) -> Numbers:
        return self._by_value(counts * self.class_rows) + self._by_value(counts * self.shared_rows)

    @cached_property
    def rows(self) -> Numbers:
        rows = self._by_value(self.class_rows) + self.shared_rows @ self.value_of_part
        return np.where(rows > ROUNDING, rows, 0)

    @cached_property
    def rate(self) -> Numbers:
        return ratio(self._by_value(self.hits), self.rows).clip(0, 1)

    @cached_property
    def _unit_size(self) -> Numbers:
        """Return the row-weighted mean cluster size: the largest possible design effect."""
        squares = (
            self._times_rows(self.class_rows)
            + self._by_value(self.class_rows * self.shared_rows)
            + self.shared_rows**2 @ self.value_of_part
        )
        return ratio(squares, self.rows)

    def _scatter(self, counts: csr_array, rate: Numbers) -> Numbers:
        """Return the sum over clusters of (count - rate * rows)²."""
        expected = rate**2 * self._unit_size * self.rows
        squares = self._by_value(counts * counts) - 2 * rate * self._times_rows(counts) + expected
        return squares.clip(min=0)

    def _design_effect(self, scatter: Numbers, if_unrelated: Numbers) -> Numbers:
        """Estimate the design effect. With few errors, assume perfect correlation in clusters."""
        size = self._unit_size
        units = self.rows / size
        inflation = few_units_penalty(units) * units / np.maximum(units - 1, 1e-9)
        cautious = np.minimum((inflation * scatter + size) / (if_unrelated + 1), size)
        observed = (scatter + size) / (if_unrelated + 1)
        least = np.minimum(size, 1)  # A row of small weight is still a whole observation.
        return np.where(units < 2, size, np.maximum(cautious, observed).clip(min=least))

    @cached_property
    def _effective_rows(self) -> Numbers:
        if_unrelated = self.rows * self.rate * (1 - self.rate)
        return self.rows / self._design_effect(self._scatter(self.hits, self.rate), if_unrelated)

    def limits(self, tail: float) -> tuple[Numbers, Numbers]:
        """Return Clopper-Pearson limits on the effective sample size (Korn and Graubard)."""
        hits, misses = self.rate * self._effective_rows, (1 - self.rate) * self._effective_rows
        return (
            np.where(hits == 0, 0, betaincinv(hits, misses + 1, tail)),
            np.where(misses == 0, 1, 1 - betaincinv(misses, hits + 1, tail)),
        )

    def variance_of_change(self, other: "Rates") -> Numbers:
        """Return the variance of each rate's difference from another model's on the same rows."""
        changes = self.hits - other.hits
        discordant = self._by_value(abs(changes))
        scatter = self._scatter(changes, self.rate - other.rate)
        step = self._design_effect(scatter, discordant)
        return ratio(scatter + PSEUDO_DISCORDANT * step**2, self.rows**2)


def rates_by_value(
    predicted: Codes,
    target: Codes,
    concept: Codes,
    units: Codes,
    shape: tuple[int, int],
    weights: Numbers,
) -> dict[str, Rates]:
    """Return the per-group rates that each fairness gap compares, by the gap's name."""
    classes, values = shape
    known = (concept != MISSING) & (target != MISSING)
    predicted, target = predicted[known], target[known]
    parts, part_of_row = np.unique(units[known] * values + concept[known], return_inverse=True)
    count = len(parts)

    def by_class(codes: Codes, amounts: Numbers) -> csr_array:
        return csr_array((amounts, (codes, part_of_row)), shape=(classes, count))

    weights, zeros = weights[known], np.zeros(count)
    rows, chosen = by_class(target, weights), by_class(predicted, weights)
    right = by_class(target, weights * (predicted == target))
    total = np.bincount(part_of_row, weights, minlength=count).astype(np.float64)
    value = csr_array((np.ones(count), (np.arange(count), parts % values)), shape=(count, values))
    return {
        "dp_gap": Rates(chosen, csr_array((classes, count)), total, value),
        "tpr_gap": Rates(right, rows, zeros, value),
        # False-positive rates have the same gap as true-negative rates, and are sparse.
        "tnr_gap": Rates(chosen - right, -rows, total, value),
    }
