"""Sample weights that balance the groups formed by each class and each concept value."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cct.core.labels import MISSING, Codes

ROUNDS = 10
"""Balancing one concept unbalances the others, so the passes repeat. More get closer to balance."""
LARGEST_SHARE = 0.05
"""No row gets more than this share of the total weight, so that a tiny group cannot dominate."""


def group_weights(
    target: Codes, concepts: Sequence[Codes], given: NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return row weights that sum to 1, by iterative proportional fitting.

    Rows of one group keep the proportions of their `given` weights.
    Concepts are balanced one at a time, because most combinations of their values have no rows.
    """
    _, classes = np.unique(target, return_inverse=True)
    weights = np.ones(len(target)) if given is None else given.copy()
    for _ in range(ROUNDS):
        for codes in concepts:
            known = codes != MISSING
            if known.any():
                _, group = np.unique(
                    (classes * (codes.max() + 1) + codes)[known], return_inverse=True
                )
                mass = np.bincount(group, weights[known])
                weights[known] *= mass.mean() / mass[group]
        weights /= np.bincount(classes, weights)[classes]
        weights = np.minimum(weights / weights.sum(), max(LARGEST_SHARE, 1 / len(weights)))
    return weights / weights.sum()
