"""Two small networks from the paper "To Transfer or Not to Transfer".

They are the classifier of its Table 5 and the ActNorm autoencoder of its Table 4.
"""

from collections import OrderedDict
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from cct.data.modalities.images import square_pixels
from cct.nn.convolutions import halving, normalised
from cct.nn.devices import noise_like
from cct.nn.standardiser import as_float
from cct.sources.backbone import ENCODED, SQUARES, Backbone, Decoding, Tensors

HALVINGS = 4
"""Both networks here have four strided convolutions, each of which halves the image's side."""
SHRINKAGE = 2**HALVINGS
CODE_LAYER = "code"
KL_WEIGHT = 0.01
"""The VAE's KL weight against the summed pixel loss. A larger one blurs the reconstructions."""
LOG_VARIANCE_RANGE = (-12, 6)
"""The VAE's log-variance is clamped to this range, so that its exponential cannot overflow."""


def _centred(tensors: Tensors) -> Tensor:
    """Scale images to the range from -1 to 1."""
    return 2 * as_float(tensors[SQUARES if SQUARES in tensors else ENCODED]) - 1


class SixLayer(Backbone, kind="six_layer"):
    """A CNN of five convolutions. Its sixth layer, a linear head, exists only during training."""

    def __init__(self, side: int, channels: int, width: int, pooling: str) -> None:
        super().__init__()
        self.side = side
        self.pooling = pooling
        self.filters = [3, *(channels * 2**level for level in range(HALVINGS))]
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            (f"conv{level}", halving(*sizes))
            for level, sizes in enumerate(pairwise(self.filters), 1)
        )
        layers[CODE_LAYER] = self._to_vector(width)
        self.encoder = nn.Sequential(layers)

    def _to_vector(self, width: int) -> nn.Module:
        return nn.Sequential(
            nn.Conv2d(self.filters[-1], width, self.side // SHRINKAGE), nn.Flatten()
        )

    def named_layers(self) -> dict[str, nn.Module]:
        return dict(self.encoder.named_children())

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        if encoded.shape[-1] == self.side:
            return {ENCODED: encoded}
        return {SQUARES: square_pixels(items, self.side).to(encoded.device)}

    def pixels(self, items: Any, encoded: Tensor) -> Tensor:
        return _centred(self.preprocess(items, encoded))

    def call(self, tensors: Tensors) -> Any:
        return self.encoder(_centred(tensors))


class ActNormAutoencoder(SixLayer, Decoding, kind="actnorm_autoencoder"):
    """A variational autoencoder. Its layer `code` is the mean of the latent distribution."""

    def __init__(self, side: int, channels: int, width: int, pooling: str) -> None:
        super().__init__(side, channels, width, pooling)
        self.log_variance = self._to_vector(width)
        widest_first = self.filters[:0:-1]
        self.decoder = nn.Sequential(
            nn.Unflatten(1, (width, 1, 1)),
            normalised(nn.ConvTranspose2d(width, widest_first[0], side // SHRINKAGE, bias=False)),
            *(
                normalised(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False))
                for inputs, outputs in pairwise(widest_first)
            ),
            nn.ConvTranspose2d(channels, 3, 4, 2, 1),
            nn.Tanh(),
        )

    def loss(self, items: Any, encoded: Tensor) -> Tensor:
        pixels = self.pixels(items, encoded)
        maps = self.encoder[:-1](pixels)
        mean = self.encoder[-1](maps)
        log_variance = self.log_variance(maps).clamp(*LOG_VARIANCE_RANGE)
        before_tanh = self.decoder[:-1](mean + (log_variance / 2).exp() * noise_like(mean))
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        # With a squared error, dark images saturate the output tanh, which then stays black.
        error = nn.functional.binary_cross_entropy_with_logits(
            2 * before_tanh, (pixels + 1) / 2, reduction="sum"
        )
        return (error + KL_WEIGHT * divergence) / pixels.numel()

    def decode(self, layer: str, features: Tensor) -> Tensor:
        level = list(self.named_layers()).index(layer) + 1
        if layer != CODE_LAYER:
            side = self.side // 2**level
            features = self.encoder[level:](features.reshape(-1, self.filters[level], side, side))
        return (self.decoder(features) + 1) / 2
