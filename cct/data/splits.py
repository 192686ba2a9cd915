"""Assigning rows to splits: train, validation, test, and one that edits are fitted on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cct.core.labels import MISSING, Codes

SHARES = {"train": 0.50, "representative": 0.20, "validation": 0.15, "test": 0.15}
"""By default half of the rows train the head, and the rest fit the edit and score the models.

This is a compromise, as a smaller split gives noisier scores. `data.shares` changes it.
"""
PARTS = (*SHARES, "source")
TRAIN, REPRESENTATIVE, VALIDATION, TEST, SOURCE = range(len(PARTS))
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def carve(units: Codes, strata: Sequence[Codes], shares: Sequence[float], seed: int) -> Codes:
    """Splits the rows at random with stratification, and returns each row's index into `shares`.

    Rows with the same id in `units` stay together. These groups are sorted by the label arrays in
    `strata`, with the first as the primary key, and assigned to splits by a golden-ratio sequence.
    Any stretch of that sequence is evenly spread, so each large stratum gets its share of each
    split, and small ones need no special case.
    """
    _, first_row, unit_of_row, sizes = np.unique(
        units, return_index=True, return_inverse=True, return_counts=True
    )
    generator = np.random.default_rng(seed)
    keys = [generator.permutation(len(sizes)), *(column[first_row] for column in reversed(strata))]
    spread = (np.arange(len(sizes)) * _GOLDEN_RATIO + generator.random()) % 1
    dealt = np.lexsort(keys)[np.argsort(spread)]
    middles = (np.cumsum(sizes[dealt]) - sizes[dealt] / 2) / len(units)
    part_of_unit = np.empty(len(sizes), dtype=np.int64)
    part_of_unit[dealt] = np.searchsorted(np.cumsum(shares)[:-1] / sum(shares), middles)
    return np.asarray(part_of_unit[unit_of_row])


def fill_splits(
    given: Codes,
    units: Codes,
    target: Codes,
    strata: Sequence[Codes],
    seed: int,
    given_shares: Mapping[Any, float] | None = None,
) -> Codes:
    """Creates each split that the data does not provide by taking rows from train."""
    split = given.copy()
    parts = np.array([TRAIN, *(part for part in range(1, 4) if not (given == part).any())])
    pool = given == TRAIN
    # Fitting an edit needs no target, so rows without one go to the split used for that.
    unlabelled = pool & ~np.isin(units, units[target != MISSING])
    pool &= ~unlabelled
    if pool.any():
        shares = np.array(list({**SHARES, **(given_shares or {})}.values()))[parts]
        columns = [column[pool] for column in (target, *strata)]
        split[pool] = parts[carve(units[pool], columns, shares.tolist(), seed)]
    split[unlabelled] = REPRESENTATIVE
    return split


def within_limits(split: Codes, units: Codes, most: Mapping[Any, int], seed: int) -> Codes:
    """Drops random groups of related rows until no split has more rows than `most` allows."""
    split = split.copy()
    for name, count in most.items():
        rows = np.flatnonzero(split == PARTS.index(name))
        distinct, unit_of_row = np.unique(units[rows], return_inverse=True)
        place = np.random.default_rng(seed).permutation(len(distinct))[unit_of_row]
        kept_units = max(1, int((np.bincount(place).cumsum() <= count).sum()))
        split[rows[place >= kept_units]] = MISSING
    return split


def mixed(split: Codes, agrees: Codes, eta: float, seed: int) -> Codes:
    """Subsamples the training rows to set how strongly a concept correlates with the target.

    Of the rows where the two agree, a share of 1 - eta is kept, and of the others a share of eta.
    """
    split = np.where((split == TRAIN) & (agrees == MISSING), MISSING, split)
    generator = np.random.default_rng(seed)
    for agreement, share in ((1, 1 - eta), (0, eta)):
        rows = generator.permutation(np.flatnonzero((split == TRAIN) & (agrees == agreement)))
        split[rows[round(share * len(rows)) :]] = MISSING
    return split
