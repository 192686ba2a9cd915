"""Statistics within groups of rows."""

import torch
from torch import Tensor


def group_means(values: Tensor, groups: Tensor) -> Tensor:
    """Replace each row by the mean of the rows in its group."""
    _, inverse, sizes = groups.unique(return_inverse=True, return_counts=True)
    members = torch.nn.functional.one_hot(inverse).to(values.dtype)
    return ((members.T @ values) / sizes[:, None])[inverse]


def group_firsts(groups: Tensor) -> Tensor:
    """Return, for each row, the position of the first row in its group."""
    return (groups[:, None] == groups).int().argmax(1)
