"""Closed forms that serve both the edits of features and the edits of weights.

All of them work in whitened coordinates, in which the ordinary inputs have unit covariance.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

ENTANGLED = 0.01
"""Below this squared sine of their angle, sparing a kept direction would amplify noise tenfold."""


def difference_spectrum(moments: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues and eigenvectors of the concepts' summed moments, largest first.

    Each moment is normalised, so that a concept counts the same whatever the size of its effect.
    """
    summed = torch.stack([each / each.norm().clamp_min(1e-30) for each in moments]).sum(0)
    values, vectors = torch.linalg.eigh(summed.double())
    return values.flip(0).clamp_min(0), vectors.flip(1)


def removed_shares(eigenvalues: Tensor, strength: float) -> Tensor:
    """Return the share of each eigenvector that `variants` removes, by z → z (I + λD)⁻¹."""
    return 1 - 1 / (1 + strength * eigenvalues)


def oblique_projection(erased: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Return `read` and `write` such that z → z - z `read` `write`ᵀ is SPLINCE's projection.

    `erased` and `kept` are orthonormal bases, in columns. With A and Q for them, and
    B = A - Q Qᵀ A, the projection is I - B (Aᵀ B)⁻¹ Aᵀ. If nothing is kept, it is LEACE's.
    A direction that lies in both cannot be erased and kept. It is erased.
    """
    # In this basis Aᵀ B is diagonal, and holds each direction's share outside what is kept.
    overlap = kept.T @ erased
    inside, turn = torch.linalg.eigh(overlap.T @ overlap)
    write, outside = erased @ turn, 1 - inside
    oblique = (write - kept @ (kept.T @ write)) / outside.clamp_min(ENTANGLED)
    return oblique.where(outside >= ENTANGLED, write), write
