"""Removing a concept from rows whose labels are known, as for a batch effect."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from cct.core.errors import InputError
from cct.core.labels import SMALLEST_SCORED_GROUP, Codes
from cct.estimators.inputs import Weights
from cct.metrics.bootstrap import Resampler
from cct.metrics.intervals.bounds import Numbers
from cct.metrics.retention import NEIGHBOUR_POOL, NEIGHBOURS_KEPT, retention_scores


@dataclass(frozen=True)
class GroupMeans:
    """Moves each group to the mean of all rows. No distance within a group changes."""

    groups: pd.MultiIndex
    offsets: Numbers

    @classmethod
    def fit(cls, features: Numbers, codes: Codes, weights: Weights) -> "GroupMeans":
        """`codes` has a column for each concept. Rows that lack a label are left out."""
        weights = np.ones(len(codes)) if weights is None else weights
        known = (codes >= 0).all(1) & (weights > 0)
        groups, group = np.unique(codes[known], axis=0, return_inverse=True)
        features, weights, group = features[known], weights[known], group.ravel()
        means = [
            np.average(features[group == n], 0, weights[group == n]) for n in range(len(groups))
        ]
        offsets = np.array(means) - np.average(features, 0, weights)
        return cls(pd.MultiIndex.from_arrays(list(groups.T)), offsets)

    def __call__(self, features: Numbers, codes: Codes) -> Numbers:
        group = self.groups.get_indexer(pd.MultiIndex.from_arrays(list(codes.T)))
        if (group < 0).any():
            raise InputError(
                f"concepts: {(group < 0).sum():,} rows have no label, or one that `fit` did not "
                "see. Fit again with such rows, or transform them without `concepts`."
            )
        return features - self.offsets[group]


def neighbours_kept_within_groups(before: Numbers, after: Numbers, codes: Codes) -> float:
    """Return the share of each row's nearest neighbours in its own group that an edit keeps."""
    group, shares, sizes = np.unique(codes, axis=0, return_inverse=True)[1].ravel(), [1.0], [1e-9]
    for each in np.flatnonzero(np.bincount(group) > SMALLEST_SCORED_GROUP):
        rows = np.flatnonzero(group == each)[:NEIGHBOUR_POOL]
        old, new = (torch.from_numpy(each[rows]) for each in (before, after))
        shares.append(retention_scores(old, new, Resampler(rows, 0))[NEIGHBOURS_KEPT.name][0])
        sizes.append(len(rows))
    return float(np.average(shares, weights=sizes))
