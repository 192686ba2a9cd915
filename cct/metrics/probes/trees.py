"""The tree probe. It gets raw columns, because whitening would hide a leak in one column."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core.labels import Codes
from cct.metrics.probes.folds import FOLDS, CrossFit

TREES, TRAINING_ROWS = (10, 24), (1500, 8000)
"""The least and most trees and training rows in a probe. More find more leakage, but are slower."""
MOST_COLUMNS = 4096
"""Wider features are subsampled to this many columns, which bounds the time and memory."""
FEWEST_TRIED_COLUMNS = 10
"""A split tries at least this many columns, so that narrow tables' one leaking column is found."""
LEAF_ROWS = (3, 30)
"""The minimum leaf size grows over this range with class imbalance. Large leaves blur detail."""


def tree_guesses(features: Tensor, fit: CrossFit, efforts: Sequence[float], seed: int) -> Codes:
    """Return extra trees' out-of-fold predictions, of shape (concepts, rows).

    Each concept's effort, from 0 to 1, scales its number of trees and training rows.
    """
    generator = np.random.default_rng(seed)
    columns = np.sort(generator.permutation(features.shape[1])[:MOST_COLUMNS])
    table = features.cpu().numpy()[:, columns]
    if fit.within is not None:
        table = np.concatenate([table, fit.within[:, None] == np.unique(fit.within)], axis=1)
    noise = generator.exponential(size=len(table))
    guesses = np.zeros_like(fit.codes)
    for concept, effort in enumerate(efforts):
        trees, most = (max(low, round(effort * full)) for low, full in (TREES, TRAINING_ROWS))
        for fold in range(FOLDS):
            rows, weights = _sample(fit.weights[fold, concept], noise, most)
            held_out = fit.fold == fold
            if len(rows) and held_out.any():
                training = (table[rows], fit.codes[concept, rows], weights)
                guesses[concept, held_out] = _guess(*training, table[held_out], trees, seed)
    return guesses


def _sample(
    weights: NDArray[np.float32], noise: NDArray[np.float64], most: int
) -> tuple[Codes, NDArray[np.float64]]:
    """Subsample by priority sampling, which keeps rare labels and each label's expected weight."""
    priority = weights / -np.expm1(-noise)
    order = np.argsort(-priority, kind="stable")[: np.count_nonzero(weights)]
    threshold = priority[order[most]] if len(order) > most else 0.0
    return order[:most], np.maximum(weights[order[:most]], threshold, dtype=np.float64)


def _guess(
    table: NDArray[np.float32],
    codes: Codes,
    weights: NDArray[np.float64],
    held_out: NDArray[np.float32],
    trees: int,
    seed: int,
) -> Codes:
    from sklearn.ensemble import ExtraTreesClassifier  # Slow to import, and seldom needed.

    # Weights cannot balance a leaf that is too small to hold a row of the rare value.
    skew = len(weights) * (weights @ weights) / weights.sum() ** 2
    width = table.shape[1]
    forest = ExtraTreesClassifier(
        trees,
        max_features=min(width, max(FEWEST_TRIED_COLUMNS, math.isqrt(width))),
        min_samples_leaf=min(round(LEAF_ROWS[0] * skew), LEAF_ROWS[1]),
        n_jobs=torch.get_num_threads(),
        random_state=seed,
    ).fit(np.asfortranarray(table), codes, weights)
    # Threads would add the trees' votes in any order, and break ties differently each time.
    return forest.set_params(n_jobs=1).predict(held_out)
