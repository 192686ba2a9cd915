"""Replacing each one-hot block by its categories' ranks, for trees.

A category is ranked by its mean target. One split can then part any high categories from the low
ones, and a table like Adult has 14 columns to search instead of 100, which is five times as fast.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from cct.storage.storable import Storable

FEWEST_ROWS = 20
"""A category with fewer rows is treated as unknown. It could not fill a leaf of a tree anyway."""

ROWS_A_RANK = 200
"""A categorical column is replaced by ranks only if there are this many rows for each category.

With fewer, the categories' mean targets are noisy, and the trees would overfit to their order.
"""


class CategoryRanks(Storable, kind="category_ranks"):
    kept: Tensor
    """The positions of the features that pass unchanged."""
    ranks: Tensor
    """Whole numbers, of shape (features, ranked columns). An unknown category has the rank 0."""

    def __init__(self, width: int, kept: int, ranked: int) -> None:
        super().__init__()
        self.register_buffer("kept", torch.zeros(kept, dtype=torch.long))
        self.register_buffer("ranks", torch.zeros(width, ranked))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features.index_select(1, self.kept), features @ self.ranks], 1)


def _deviations(truth: Tensor) -> Tensor:
    """Centre the target, with one column for a number or two classes, or else one a class."""
    columns = truth[:, None] if truth.is_floating_point() else one_hot(truth)
    columns = columns[:, 1:] if columns.shape[1] == 2 else columns
    return columns.double() - columns.double().mean(0)


def _ranks(block: Tensor, deviations: Tensor) -> Tensor | None:
    counts = block.sum(0)[:, None]
    is_common = counts >= FEWEST_ROWS
    is_one_hot = ((block == 0) | (block == 1)).all()
    if not is_one_hot or ROWS_A_RANK * is_common.sum() > len(block):
        return None
    means = is_common * (block.T.double() @ deviations) / counts.clamp_min(1)
    # A rank counts the categories from the overall mean up or down to this one.
    is_between = (means * means[:, None] > 0) & (means.abs() <= means[:, None].abs())
    return (means.sign() * is_between.sum(1)).float()


def fit_ranks(
    features: Tensor, truth: Tensor, blocks: Sequence[tuple[int, int]]
) -> CategoryRanks | None:
    """Rank the blocks that are still one-hot and would get narrower, if there are any."""
    deviations, width = _deviations(truth), features.shape[1]
    is_kept, ranked = torch.ones(width, dtype=torch.bool), []
    for start, stop in blocks:
        ranks = _ranks(features[:, start:stop], deviations)
        if ranks is not None and len(ranks) > 2 * ranks.shape[1]:
            ranked.append(pad(ranks, (0, 0, start, width - stop)))
            is_kept[start:stop] = False
    if not ranked:
        return None
    module = CategoryRanks(width, int(is_kept.sum()), len(ranked) * deviations.shape[1])
    module.kept, module.ranks = is_kept.nonzero().ravel(), torch.cat(ranked, 1)
    return module
