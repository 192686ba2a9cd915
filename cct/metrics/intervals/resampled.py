"""Bootstrap-based confidence intervals, for maximal correlation, leakage and information."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cct.metrics.bootstrap import Draws, ratio
from cct.metrics.intervals.bounds import TAIL, Bounds, Z
from cct.metrics.intervals.means import lower_limit

CROSS_FITTING = 1.5
"""A probe's bootstrap variance is multiplied by this, to allow for cross-fitting.

Each row also trains the other folds' probes, which the bootstrap does not see. At chance, that
multiplies the variance by between 1 and 2, and this is the midpoint.
"""


@dataclass(frozen=True)
class Resampled:
    draws: Draws
    limits: Bounds

    def bounds(self) -> Bounds:
        return self.limits

    def minus(self, other: "Resampled") -> Bounds:
        """Return Zou's interval for a difference, from the correlation over shared resamples."""
        if np.array_equal(self.draws, other.draws, equal_nan=True):
            return Bounds(0, 0)
        paired = np.stack([self.draws, other.draws])
        paired = paired[:, ~np.isnan(paired).any(0)]
        both_vary = (paired.std(1) > 1e-12).all()
        correlation = np.asarray(np.corrcoef(paired))[0, 1] if both_vary else 0.0

        def margin(falling: Resampled, rising: Resampled) -> float:
            down = max(0.0, falling.draws[0] - falling.limits.low)
            up = max(0.0, rising.limits.high - rising.draws[0])
            return math.sqrt(max(0.0, down**2 + up**2 - 2 * correlation * down * up))

        change = self.draws[0] - other.draws[0]
        return Bounds(change - margin(self, other), change + margin(other, self))


def percentile_bounds(draws: Draws, tail: float = TAIL) -> Bounds:
    return Bounds(*np.nanquantile(draws, [tail, 1 - tail]))


def normal_bounds(draws: Draws, least: float) -> Bounds:
    """Return a normal interval, for a maximum or range whose bootstrap is biased upwards."""
    margin = Z * float(np.sqrt(np.nanmean((draws[1:] - draws[0]) ** 2)))
    return Bounds(max(least, draws[0] - margin), draws[0] + margin)


def probe_bounds(draws: Draws, step: float, tail: float) -> Bounds:
    """Return the interval of one probe's leakage, which one sample can move by `step`."""
    share, variance = (1 + draws[0]) / 2, CROSS_FITTING * float(np.nanvar(draws)) / 4
    low = lower_limit(share, variance, share * step / 2, tail)
    high = 1 - lower_limit(1 - share, variance, (1 - share) * step / 2, tail)
    return Bounds(2 * low - 1, 2 * high - 1)


def best_probe_bounds(probes: Sequence[tuple[Draws, float]]) -> Bounds:
    """Return the interval of the highest leakage, with a Bonferroni-corrected lower limit."""
    return Bounds(
        max(probe_bounds(*probe, TAIL / len(probes)).low for probe in probes),
        max(0.0, *(probe_bounds(*probe, TAIL).high for probe in probes)),
    )


def maximal_correlation(counts: Draws) -> Draws:
    """Return the Hirschfeld-Gebelein-Renyi coefficient of each contingency table.

    `counts` has the shape (resamples, rows, columns). The coefficient is the second singular value
    of p(a, b) / sqrt(p(a) p(b)); the first is always 1.
    """
    margins = counts.sum(2, keepdims=True) * counts.sum(1, keepdims=True)
    second = np.linalg.svd(np.nan_to_num(ratio(counts, np.sqrt(margins))), compute_uv=False)[:, 1]
    return np.where((counts.sum(1) > 0).sum(1) > 1, second.clip(0, 1), np.nan)


class Correlation:
    """Estimates maximal correlation from counts of shape (resamples, classes, concept values).

    The coefficient is a matrix norm, so noise raises it by at most the norm of the noise (Weyl).
    """

    def __init__(self, counts: Draws, units: float) -> None:
        total = counts.sum((1, 2), keepdims=True)
        margins = counts.sum(2, keepdims=True) * counts.sum(1, keepdims=True)
        dependence = np.nan_to_num(ratio(counts - ratio(margins, total), np.sqrt(margins)))
        self._noise = np.linalg.norm(dependence[1:] - dependence[0], 2, axis=(1, 2))
        draws = maximal_correlation(counts)
        self._value = float(draws[0])
        # The bootstrap understates the error near 0 and 1, so use at least that of Pearson's r.
        self._error = max(float(np.nanstd(draws)), (1 - self._value**2) / math.sqrt(units))
        self._unseen = 2 * -math.log(TAIL) / units

    @staticmethod
    def largest(tables: Sequence["Correlation"]) -> Bounds:
        noise = np.quantile(np.max([table._noise for table in tables], axis=0), 1 - TAIL)
        low = max(table._value - math.hypot(noise, table._unseen) for table in tables)
        high = max(table._value + Z * table._error for table in tables)
        return Bounds(max(0.0, low), min(1.0, high))
