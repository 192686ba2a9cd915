"""The cluster bootstrap: related rows are resampled together, and metrics use their counts."""

import copy

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cct.core.labels import MISSING, Codes

Draws = NDArray[np.float64]
"""An array whose first axis holds a statistic on the actual rows, then on each resample."""

DRAWS_AT_ONCE = 64
"""Resamples are converted to floats in chunks of this size, which bounds the memory needed."""


class Resampler:
    """Draws bootstrap resamples from a fixed seed, so that two models' scores can be paired."""

    def __init__(
        self, units: Codes, resamples: int, seed: int = 0, sample_weights: Draws | None = None
    ) -> None:
        self.sample_weights = np.ones(len(units)) if sample_weights is None else sample_weights
        distinct, self._unit_of_row = np.unique(units, return_inverse=True)
        count = len(distinct)
        generator = np.random.default_rng(seed)
        self._copies = np.ones((1 + resamples, count), dtype=np.uint8)
        for draw in self._copies[1:]:
            draw[:] = np.bincount(generator.integers(count, size=count), minlength=count)

    def __len__(self) -> int:
        return len(self._copies)

    def weights(self) -> Draws:
        """Count how often each resample holds each row. The shape is (resamples, rows)."""
        return self._copies[:, self._unit_of_row] * self.sample_weights

    def of_rows(self, rows: NDArray[np.bool_]) -> "Resampler":
        """Return the same resamples, restricted to some of the rows."""
        narrowed = copy.copy(self)
        narrowed._unit_of_row = self._unit_of_row[rows]
        narrowed.sample_weights = self.sample_weights[rows]
        return narrowed

    def counts(self, cells: Codes, shape: tuple[int, ...], weights: Draws | None = None) -> Draws:
        """Count each resample's rows in each entry of a table of `shape`.

        `cells` has each row's flat index in the table, or `MISSING` to skip the row.
        """
        known = cells != MISSING
        amounts = self.sample_weights[known] * (1 if weights is None else weights[known])
        by_unit = csr_array(
            (amounts, (cells[known], self._unit_of_row[known])),
            shape=(int(np.prod(shape)), self._copies.shape[1]),
        )
        starts = range(0, len(self._copies), DRAWS_AT_ONCE)
        parts = [(by_unit @ self._copies[s : s + DRAWS_AT_ONCE].T).T for s in starts]
        return np.concatenate(parts).reshape(-1, *shape)


def cells_of(first: Codes, second: Codes, size_of_second: int) -> Codes:
    known = (first != MISSING) & (second != MISSING)
    return np.where(known, first * size_of_second + second, MISSING)


def ratio(numerator: Draws, denominator: Draws) -> Draws:
    """Divide, giving NaN where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def mean_of_known(values: Draws, axis: int | tuple[int, ...]) -> Draws:
    return ratio(np.nansum(values, axis), np.sum(~np.isnan(values), axis, dtype=np.float64))
