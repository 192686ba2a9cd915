"""Cross-validation folds and class-balancing weights, shared by all probes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cct.core.labels import MISSING, Codes, unit_folds

FOLDS = 3
"""A probe trains on two thirds of the rows. More folds give it more, but each costs a fit."""


@dataclass(frozen=True)
class CrossFit:
    codes: Codes
    """The concept labels, of shape (concepts, rows)."""
    within: Codes | None
    """Each row's target class, if the probes receive it and are balanced within each class."""
    fold: Codes
    weights: NDArray[np.float32]
    """Training weights of shape (folds, concepts, rows). Held-out and unlabelled rows have 0."""


def cross_fit(codes: Sequence[Codes], units: Codes, within: Codes | None, seed: int) -> CrossFit:
    fold = unit_folds(units, FOLDS, seed)
    strata = np.zeros_like(units) if within is None else within
    # Balancing within each fold's own training rows keeps a constant guess at chance.
    weights = [
        [_balancing_weights(np.where(fold == f, MISSING, column), strata) for column in codes]
        for f in range(FOLDS)
    ]
    return CrossFit(np.stack(codes), within, fold, np.array(weights, dtype=np.float32))


def _balancing_weights(codes: Codes, strata: Codes) -> np.ndarray:
    """Give each label the same total weight in each stratum, and unlabelled rows none."""
    _, cell, size = np.unique(
        strata * (codes.max() + 2) + codes, return_inverse=True, return_counts=True
    )
    weights = np.where(codes == MISSING, 0.0, 1 / size[cell])
    return weights * len(codes) / max(weights.sum(), 1e-12)
