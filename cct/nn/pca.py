"""PCA whitening of features, applied before a flow or an eraser."""

import torch
from torch import Tensor, nn

from cct.nn.standardiser import Standardiser, principal_axes, spaced_sample

DEAD_VARIANCE = 1e-5
"""Components below this share of the largest variance are dropped as rounding noise."""


class Whitening(nn.Module):
    """Projects features onto their leading principal components, scaled to unit variance.

    `inverse` sets the dropped components to zero, since they could carry a concept past the edit.
    """

    axes: Tensor
    spread: Tensor

    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.standardiser = Standardiser(width)
        self.register_buffer("axes", torch.zeros(width, components))
        self.register_buffer("spread", torch.ones(components))

    @classmethod
    def fit(cls, features: Tensor, *, most: int, least: int) -> "Whitening":
        """Keep up to `most` components that have variance, and pad with zeros up to `least`."""
        standardiser = Standardiser(features.shape[1]).fit(features)
        variances, axes = principal_axes(standardiser(spaced_sample(features)), most)
        floor = (variances[0] * DEAD_VARIANCE).clamp_min(1e-12)
        live = min(most, int((variances > floor).sum()))
        whitening = cls(features.shape[1], max(live, least)).to(features.device)
        whitening.standardiser = standardiser
        whitening.axes[:, :live] = axes[:, :live]
        whitening.spread[:live] = variances[:live].sqrt()
        return whitening

    def components(self, features: Tensor) -> Tensor:
        """Return the principal components without scaling them to unit variance."""
        return self.standardiser(features) @ self.axes

    def softly_scaled(self, components: Tensor) -> Tensor:
        """Whiten `components` partly, so that those with little variance stay small."""
        return components / (self.spread + self.spread.mean())

    def from_components(self, components: Tensor) -> Tensor:
        return self.standardiser.inverse(components @ self.axes.T)

    def forward(self, features: Tensor) -> Tensor:
        return self.components(features) / self.spread

    def inverse(self, whitened: Tensor) -> Tensor:
        return self.from_components(whitened * self.spread)
