"""A model's outputs on groups of variants, and the statistics of their differences."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, triu

from cct.core.labels import MISSING, Codes
from cct.metrics.bootstrap import Draws, Resampler, ratio


@dataclass(frozen=True)
class Reaction:
    """A model's outputs before and after an edit, in coordinates where distance is Euclidean."""

    before: np.ndarray
    after: np.ndarray


def _mean(values: np.ndarray, weights: Draws) -> Draws:
    """Take the weighted mean over the last axis, of the values that are not NaN."""
    known = ~np.isnan(values)
    return ratio((np.where(known, values, 0) * weights).sum(-1), (known * weights).sum(-1))


class VariantGroups:
    """Holds a model's outputs on groups of inputs that differ only in one concept.

    The bootstrap resamples the groups and the words in them independently.
    """

    def __init__(
        self,
        groups: Codes,
        decisions: np.ndarray,
        reaction: Reaction | None,
        resamples: int,
        *,
        group_units: Codes | None,
        row_units: Codes | None = None,
        values: np.ndarray | None = None,
        own_values: int = 0,
    ) -> None:
        """Group the rows for resampling. Each array has an entry for every row.

        Args:
            groups: Each row's group. Rows in one group are variants of one input.
            decisions: The model's predicted class or token, or its score's percentile.
            reaction: The outputs before and after the edit, if they are known.
            resamples: The number of bootstrap resamples.
            group_units: Cluster ids by which whole groups are resampled, or None to keep them all.
            row_units: Cluster ids by which single rows are resampled, such as their words.
                `MISSING` marks a row that is always kept.
            values: Numbers that describe each row, such as a word's scores.
            own_values: How many leading columns of `values` measure this concept. The others are
                controlled for.
        """
        self.decisions, self.reaction = decisions, reaction
        self.has_percentiles = np.issubdtype(decisions.dtype, np.floating)
        self._values, self._own_values = values, own_values
        _, first_rows, self._group_of_row = np.unique(
            groups, return_index=True, return_inverse=True
        )
        rows = np.arange(len(groups))
        self._members = csr_array((np.ones(len(rows)), (self._group_of_row, rows)))
        units = np.full(len(rows), MISSING) if row_units is None else row_units
        self._row_weights = Resampler(units, resamples, seed=2).weights()
        self._row_weights[:, units == MISSING] = 1
        self._weights: Draws = np.ones((1, len(first_rows)))
        if group_units is not None:
            self._weights = Resampler(group_units[first_rows], resamples, seed=1).weights()
        self._sizes = self._sums(np.ones(len(rows)))
        words = np.where(units == MISSING, -1 - self._group_of_row, units)
        samples = [words] if group_units is None else [group_units, words]
        self.sample_size = min(len(np.unique(each)) for each in samples)
        """The number of independent groups or words, whichever are fewer."""

    def _sums(self, values: np.ndarray) -> Draws:
        """Sum the rows' values within each group. The shape is (resamples, groups)."""
        return np.asarray((self._members @ (self._row_weights * values).T).T)

    def _covariances(self, first: np.ndarray, second: np.ndarray) -> Draws:
        """Return two columns' covariance within each group, of shape (resamples, groups)."""
        means = [ratio(self._sums(each), self._sizes) for each in (first, second, first * second)]
        return means[2] - means[0] * means[1]

    def _pooled(self, first: np.ndarray, second: np.ndarray) -> Draws:
        """Average the covariances within groups, which gives one matrix for each resample."""
        weights = self._weights * self._sizes
        pairs = [[_mean(self._covariances(a, b), weights) for b in second.T] for a in first.T]
        return np.nan_to_num(np.array(pairs).transpose(2, 0, 1))

    @cached_property
    def _pairs(self) -> tuple[Codes, Codes]:
        """The positions of the first and of the second row of every pair within a group."""
        pairs = triu(self._members.T @ self._members, k=1).tocoo()
        return pairs.row, pairs.col

    def _sums_over_pairs(self, values: np.ndarray) -> Draws:
        size = len(self._group_of_row)
        by_row = csr_array((values, self._pairs), shape=(size, size)) @ self._row_weights.T
        return np.asarray((self._members @ (by_row * self._row_weights.T)).T)

    def _means_over_pairs(self, values: np.ndarray) -> Draws:
        """Average a value of each pair within each group. The shape is (resamples, groups).

        If a resample holds a word twice, the two copies do not count as a pair.
        """
        return ratio(self._sums_over_pairs(values), self._sums_over_pairs(np.ones(len(values))))

    def _products(self, first: np.ndarray, second: np.ndarray) -> Draws:
        """Return each group's mean dot product of two outputs' differences between its rows."""
        one, other = self._pairs
        products = np.zeros(len(one))
        for a, b in zip(first.T, second.T, strict=True):  # Going by column bounds the memory.
            products += (a[one] - a[other]) * (b[one] - b[other])
        return self._means_over_pairs(products)

    def distance(self, outputs: np.ndarray) -> Draws:
        """Return the mean cosine distance between two variants whose outputs are unit vectors."""
        return _mean(self._products(outputs, outputs) / 2, self._weights)

    def share_kept(self) -> Draws:
        """Return the slope of the differences after the edit on those before it."""
        assert self.reaction is not None
        before, after = self.reaction.before, self.reaction.after
        kept, whole = (_mean(self._products(before, y), self._weights) for y in (after, before))
        return np.where(whole > 0, ratio(kept, whole), 1)

    def spread(self, outputs: np.ndarray) -> Draws:
        """Return the outputs' mean standard deviation within groups.

        If the concept has numeric scores, return that of the part which those scores explain.
        """
        own = self._own_values
        if self._values is None or not own:
            sizes = self._sizes[0]
            variances = self._products(outputs, outputs) * (sizes - 1) / (2 * sizes)
            return _mean(np.sqrt(variances), self._weights)
        moment = self._pooled(self._values, self._values)
        slopes = (np.linalg.pinv(moment) @ self._pooled(self._values, outputs))[:, :own]
        explained = np.einsum("dak,dab,dbk->d", slopes, moment[:, :own, :own], slopes)
        return np.asarray(np.sqrt(explained.clip(min=0)))

    def flip_rate(self) -> Draws:
        """Return the share of pairs in a group whose predictions differ, averaged over groups."""
        first, second = (self.decisions[rows] for rows in self._pairs)
        flips = abs(first - second) if self.has_percentiles else (first != second).astype(float)
        return _mean(self._means_over_pairs(flips), self._weights)
