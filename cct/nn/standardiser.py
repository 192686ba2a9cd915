"""Standardising features and finding their principal axes."""

import torch
from torch import Tensor, nn

ROWS_FOR_STATISTICS = 50_000
"""Means and covariances use at most this many rows. More cost time and add little precision."""
MOST_AXES = 4096
"""An exact PCA finds at most this many axes, because its cost grows with their cube."""
EXACT_AXES = 1000
"""Up to this many axes, an exact PCA is cheap enough that no approximation is used."""
SPARE_AXES, POWER_ITERATIONS = 32, 3
"""Randomised PCA gets more accurate and slower with more oversampling and more iterations."""
NUMBERS_AT_ONCE = 2**22
"""A covariance is summed over chunks of this many numbers, so each float64 copy is 32 MB."""
WIDEST_IN_DOUBLE = 512
"""Above this many features, a covariance's products use float32, trading precision for speed."""


def as_float(rows: Tensor) -> Tensor:
    """Convert to float32. uint8 values, which images are stored as, are scaled to [0, 1]."""
    return rows.float() / 255 if rows.dtype == torch.uint8 else rows.float()


def as_vectors(rows: Tensor) -> Tensor:
    return as_float(rows).flatten(1)


def spaced_sample(rows: Tensor, most: int = ROWS_FOR_STATISTICS) -> Tensor:
    """Return at most `most` evenly spaced rows."""
    return rows[:: -(-len(rows) // most)]


class Standardiser(nn.Module):
    """Scales features to zero mean and unit variance.

    No dimension is divided by less than half the median standard deviation, so nearly constant
    dimensions stay small.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def fit(self, features: Tensor) -> "Standardiser":
        sample = spaced_sample(features)
        spread = sample.std(0, correction=0)
        typical = spread.where(spread > 1e-12, torch.nan).nanmedian().nan_to_num(1.0)
        self.mean = sample.mean(0)
        self.scale = spread.maximum(typical / 2)
        return self

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.scale)

    def inverse(self, standardised: Tensor) -> Tensor:
        return standardised * self.scale + self.mean


def _leading_subspace(centred: Tensor, size: int) -> Tensor:
    """Approximate the span of the leading axes by subspace iteration (Halko et al. 2011)."""
    start = torch.randn(centred.shape[1], size, generator=torch.Generator().manual_seed(0))
    basis = start.to(centred)
    for _ in range(POWER_ITERATIONS):
        basis = torch.linalg.qr(centred.T @ (centred @ basis)).Q
    return basis


def principal_axes(centred: Tensor, most: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the principal variances, largest first, and their directions as columns.

    If only the first `most` of very many are needed, a randomised PCA finds them.
    """
    if most is not None and min(centred.shape) > max(EXACT_AXES, 3 * most):
        basis = _leading_subspace(centred, most + SPARE_AXES)
        variances, axes = principal_axes(centred @ basis)
        return variances, basis @ axes
    if min(centred.shape) > MOST_AXES:
        centred = spaced_sample(centred, MOST_AXES)
    rows, width = centred.shape
    if rows >= width:
        scatter = centred.new_zeros((width, width), dtype=torch.float64)
        for part in centred.split(max(1, NUMBERS_AT_ONCE // width)):
            terms = part.double() if width <= WIDEST_IN_DOUBLE else part
            scatter += terms.T @ terms
        variances, axes = torch.linalg.eigh(scatter / rows)
    else:
        # With fewer rows than columns, the Gram matrix is smaller and has the same spectrum.
        precise = centred.double()
        variances, weights = torch.linalg.eigh(precise @ precise.T / rows)
        axes = nn.functional.normalize(precise.T @ weights, dim=0)
    return variances.flip(0).clamp_min(0).to(centred.dtype), axes.flip(1).to(centred.dtype)
