"""Linear algebra on means and covariances, for the methods that have a closed form."""

from collections.abc import Mapping

import torch
from torch import Tensor

from cct.core.labels import MISSING
from cct.methods.classifiers import Column, one_hot

RANK_TOLERANCE = 1e-6
"""Singular values below this share of the largest are treated as float32 rounding error."""


def labelled_sample(codes: Mapping[str, Tensor], most: int) -> Tensor:
    """Return the indices of about `most` labelled rows per concept, covering every label."""
    chosen = []
    for column in (each.cpu() for each in codes.values()):
        step = -(-int((column != MISSING).sum()) // most)
        values = column[column != MISSING].unique()
        chosen += [(column == value).nonzero()[::step, 0] for value in values]
    return torch.cat(chosen).unique()


def contrasts(codes: Mapping[str, Tensor], device: torch.device) -> Tensor:
    """Concatenate the concepts' centred one-hot labels, with zeros where a label is missing."""
    parts = []
    for column in (Column(each, device) for each in codes.values()):
        indicators = one_hot(column.codes, column.values).double()
        labelled = indicators.sum(1, keepdim=True)
        parts.append(indicators - labelled * indicators.sum(0) / labelled.sum())
    return torch.cat(parts, dim=1)


def basis(columns: Tensor) -> Tensor:
    """Return an orthonormal basis of the span of `columns`."""
    directions, sizes, _ = torch.linalg.svd(columns, full_matrices=False)
    return directions[:, : int((sizes > RANK_TOLERANCE * sizes[0]).sum())]


def power(matrices: Tensor, exponent: float) -> Tensor:
    """Raise symmetric positive definite matrices to a real power."""
    values, axes = torch.linalg.eigh(matrices)
    return axes * values.clamp_min(1e-12).pow(exponent).unsqueeze(-2) @ axes.mT
