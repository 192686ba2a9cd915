"""Closed-form erasure formulas, shared by methods that edit features and those that edit weights.

All of them work in whitened coordinates, in which the unedited activations have unit covariance.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

ENTANGLED = 0.01
"""The least squared sine of the angle between a direction to erase and the subspace to preserve.

At a smaller angle, an oblique projection that spared the subspace would amplify noise over tenfold.
"""


def difference_spectrum(moments: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Sum the concepts' second-moment matrices. Return eigenvalues and eigenvectors, largest first.

    Each matrix is normalised, so that a concept counts the same whatever the size of its effect.
    """
    summed = torch.stack([each / each.norm().clamp_min(1e-30) for each in moments]).sum(0)
    values, vectors = torch.linalg.eigh(summed.double())
    return values.flip(0).clamp_min(0), vectors.flip(1)


def removed_shares(eigenvalues: Tensor, strength: float) -> Tensor:
    """Return the share of each eigenvector of D that z → z (I + λD)⁻¹ removes. λ is `strength`."""
    return 1 - 1 / (1 + strength * eigenvalues)


def oblique_projection(erased: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """Return `read` and `write` such that z → z - z `read` `write`ᵀ is SPLINCE's projection.

    `erased` and `kept` are orthonormal bases, in columns. With A and Q for them, and
    B = A - Q Qᵀ A, the projection is I - B (Aᵀ B)⁻¹ Aᵀ. If nothing is kept, it is LEACE's.
    A direction that lies in both cannot be erased and kept. It is erased.
    """
    # Rotate the erased basis A so that Aᵀ (I - Q Qᵀ) A is diagonal, where Q is the kept basis. The
    # diagonal holds each erased direction's squared length outside the kept subspace.
    overlap = kept.T @ erased
    inside, turn = torch.linalg.eigh(overlap.T @ overlap)
    write, outside = erased @ turn, 1 - inside
    oblique = (write - kept @ (kept.T @ write)) / outside.clamp_min(ENTANGLED)
    return oblique.where(outside >= ENTANGLED, write), write
