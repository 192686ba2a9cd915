"""Prototypes: the constants that replace a suppressed concept's latent dimensions."""

import torch
from torch import Tensor

PROTOTYPE_ROWS = 100
"""A prototype is estimated from this many rows. The mode's cost grows with their square."""


def make_prototypes(factors: Tensor) -> Tensor:
    """Stack the constants that can replace a concept's dimensions: mean, median, mode and zero.

    The order is that of `PROTOTYPES`.
    """
    mean = factors.mean(0)
    return torch.stack([mean, factors.quantile(0.5, dim=0), _mode(factors), torch.zeros_like(mean)])


def _mode(factors: Tensor) -> Tensor:
    """Return, for each dimension, the sample at which a Gaussian kernel density is highest.

    Continuous values never repeat, so counting cannot find a mode. The bandwidth follows
    Silverman's rule of thumb.
    """
    bandwidth = 1.06 * factors.std(0, correction=0).clamp_min(1e-6) * len(factors) ** -0.2
    distances = (factors[:, None] - factors[None]) / bandwidth
    density = (-0.5 * distances.square()).exp().sum(1)
    return factors.gather(0, density.argmax(0, keepdim=True)).squeeze(0)
