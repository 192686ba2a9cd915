"""Confidence intervals for a maximum of several terms: a fairness gap, or the worst group.

The true maximum is one term, so it lies below the largest of the terms' own upper limits. But any
term may look large by luck, so the lower limits must hold all at once (Bonferroni).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cct.core.labels import Codes
from cct.metrics.intervals.bounds import TAIL, Bounds, Numbers, Z
from cct.metrics.intervals.rates import Rates

_NOTHING = -1
"""This index selects a padding entry whose rate is exactly zero."""


@dataclass(frozen=True)
class Terms:
    """Differences between pairs of rates: those at the indices `first` minus those at `second`.

    The indices point into the flattened table of shape (classes, concept values).
    """

    rates: Rates
    first: Codes
    second: Codes

    def ends(self, by_cell: Numbers) -> tuple[Numbers, Numbers]:
        padded = np.append(by_cell, 0)
        return padded[self.first], padded[self.second]

    @cached_property
    def values(self) -> Numbers:
        return np.subtract(*self.ends(self.rates.rate))

    def limits(self, tail: float) -> tuple[Numbers, Numbers]:
        """Return Newcombe's interval, which adds the two rates' margins in quadrature."""
        low, high = self.rates.limits(tail)
        (first_down, second_down), (first_up, second_up) = (
            self.ends(margin) for margin in (self.rates.rate - low, high - self.rates.rate)
        )
        down, up = np.hypot(first_down, second_up), np.hypot(first_up, second_down)
        return self.values - down, self.values + up

    def ratio_limits(self, tail: float) -> tuple[Numbers, Numbers]:
        """Return limits for the first rate over the second, by Newcombe's method on logarithms."""
        ends = (self.ends(each) for each in (self.rates.rate, *self.rates.limits(tail)))
        (first, second), (first_low, second_low), (first_high, second_high) = ends
        with np.errstate(divide="ignore", invalid="ignore"):
            down = np.hypot(np.log(first / first_low), np.log(second_high / second))
            up = np.hypot(np.log(first_high / first), np.log(second / second_low))
            has_rates = first * second > 0
            return (
                np.where(has_rates, first / second * np.exp(-down), first_low / second_high),
                np.where(has_rates, first / second * np.exp(up), first_high / second_low),
            )

    def most_excess(self, other: "Terms") -> Numbers:
        """Compare two models on each group's rate, or on each gap between two groups' rates.

        Returns the upper confidence limit of this model's value minus the `other` model's.
        """
        variance = np.add(*self.ends(self.rates.variance_of_change(other.rates)))
        return self.values - other.values + Z * np.sqrt(variance)


def pairs_of_values(rates: Rates, positive: int | None) -> Terms:
    filled = rates.rows > 0
    if positive is not None:
        filled &= np.arange(len(filled))[:, None] == positive
    values = filled.shape[1]
    paired = filled[:, :, None] & filled[:, None, :] & ~np.eye(values, dtype=bool)
    of_class, first, second = np.nonzero(paired)
    return Terms(rates, of_class * values + first, of_class * values + second)


def negated_groups(accuracies: Rates, is_scored: NDArray[np.bool_]) -> Terms:
    cells = np.flatnonzero(is_scored)
    return Terms(accuracies, np.full_like(cells, _NOTHING), cells)


@dataclass(frozen=True)
class _Maximum:
    by_concept: Sequence[Terms]

    @property
    def _comparisons(self) -> float:
        return sum(len(terms.first) for terms in self.by_concept)

    def _limits(self, tail: float) -> Numbers:
        return np.concatenate([terms.limits(tail) for terms in self.by_concept], axis=1)

    @cached_property
    def _value(self) -> float:
        return max(terms.values.max(initial=-1) for terms in self.by_concept)

    @cached_property
    def _low(self) -> float:
        return self._limits(TAIL / self._comparisons)[0].max()

    @cached_property
    def _highs(self) -> Numbers:
        return self._limits(TAIL)[1]

    def _most_excess(self, other: "_Maximum") -> float:
        """Return an upper confidence limit on this model's largest term minus the other model's.

        For terms a and b, max(a) - max(b) is at most a[j] - b[j], where j is the index of max(a).
        """
        pairs = zip(self.by_concept, other.by_concept, strict=True)
        excess = np.concatenate([ours.most_excess(theirs) for ours, theirs in pairs])
        paired = excess[self._highs >= self._low].max()
        # The paired limit is loose if the models peak at different terms, so try an unpaired one.
        margin = math.hypot(self._highs.max() - self._value, other._value - other._low)
        return min(paired, self._value - other._value + margin)


class Gap(_Maximum):
    @property
    def _comparisons(self) -> float:
        """Count half the terms for Bonferroni, as only one of a - b and b - a is positive."""
        return super()._comparisons / 2

    @cached_property
    def _low(self) -> float:
        return max(0.0, super()._low)

    def bounds(self) -> Bounds:
        return Bounds(self._low, min(1.0, self._highs.max()))

    def minus(self, other: "Gap") -> Bounds:
        return Bounds(max(-1.0, -other._most_excess(self)), min(1.0, self._most_excess(other)))


class WorstGroup(_Maximum):
    def bounds(self) -> Bounds:
        return Bounds(abs(self._highs.max()), abs(self._low))

    def minus(self, other: "WorstGroup") -> Bounds:
        return Bounds(max(-1.0, -self._most_excess(other)), min(1.0, other._most_excess(self)))
