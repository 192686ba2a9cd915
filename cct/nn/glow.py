"""Glow, and its invertible layers for images of shape (rows, channels, height, width)."""

import torch
from torch import Tensor, nn

from cct.nn.flows import ActNorm, Chain, DenseMixing, Invertible


class Squeeze(Invertible):
    """Moves each 2x2 patch into the channels, which halves both sides of the image."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return nn.functional.pixel_unshuffle(x, 2), x.new_zeros(x.shape[0])

    def inverse(self, y: Tensor) -> Tensor:
        return nn.functional.pixel_shuffle(y, 2)


class Flatten(Invertible):
    """Flattens images of a fixed shape into vectors."""

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.flatten(1), x.new_zeros(x.shape[0])

    def inverse(self, y: Tensor) -> Tensor:
        return y.unflatten(1, self.shape)


class PerPixel(Invertible):
    """Applies a vector layer to each pixel's channels. `DenseMixing` becomes a 1x1 convolution."""

    def __init__(self, layer: Invertible) -> None:
        super().__init__()
        self.layer = layer

    def initialise(self, x: Tensor) -> None:
        self.layer.initialise(_pixels(x))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        y, log_det = self.layer(_pixels(x))
        return _pictures(y, x), log_det.reshape(x.shape[0], x.shape[2] * x.shape[3]).sum(1)

    def inverse(self, y: Tensor) -> Tensor:
        return _pictures(self.layer.inverse(_pixels(y)), y)


def _pixels(pictures: Tensor) -> Tensor:
    return pictures.movedim(1, -1).flatten(0, 2)


def _pictures(pixels: Tensor, like: Tensor) -> Tensor:
    return pixels.unflatten(0, (like.shape[0], *like.shape[2:])).movedim(-1, 1)


class BoundedCoupling(Invertible):
    """A coupling layer: x = (a, b) maps to (a, b * (sigmoid s(a) + 1/2) + t(a)).

    The layer starts as the identity. It splits an image's channels if `convolutional`, and
    otherwise a vector's dimensions.
    """

    def __init__(self, width: int, hidden: int, *, convolutional: bool) -> None:
        super().__init__()
        self.sizes = [width // 2, width - width // 2]

        def layer(inputs: int, outputs: int, kernel: int) -> nn.Conv2d | nn.Linear:
            if convolutional:
                return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
            return nn.Linear(inputs, outputs)

        first, middle = layer(self.sizes[0], hidden, 3), layer(hidden, hidden, 1)
        last = layer(hidden, 2 * self.sizes[1], 3)
        self.network = nn.Sequential(first, nn.ReLU(), middle, nn.ReLU(), last)
        for parameter in self.network.parameters():
            nn.init.zeros_(parameter)
        nn.init.xavier_normal_(first.weight)
        nn.init.xavier_normal_(middle.weight)

    def _scale_and_shift(self, fixed: Tensor) -> tuple[Tensor, Tensor]:
        raw_scale, shift = self.network(fixed).chunk(2, dim=1)
        return raw_scale.sigmoid() + 0.5, shift

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fixed, moved = x.split(self.sizes, dim=1)
        scale, shift = self._scale_and_shift(fixed)
        return torch.cat([fixed, moved * scale + shift], dim=1), scale.log().flatten(1).sum(1)

    def inverse(self, y: Tensor) -> Tensor:
        fixed, moved = y.split(self.sizes, dim=1)
        scale, shift = self._scale_and_shift(fixed)
        return torch.cat([fixed, (moved - shift) / scale], dim=1)


def glow(shape: tuple[int, int, int], levels: int, depth: int, hidden: int) -> Chain:
    """Build Glow (Kingma et al. 2018) for images whose sides are multiples of 2**levels."""
    channels, height, width = shape
    layers: list[Invertible] = []
    for _ in range(levels):
        channels, height, width = 4 * channels, height // 2, width // 2
        layers.append(Squeeze())
        for _ in range(depth):
            layers += [
                PerPixel(ActNorm(channels)),
                PerPixel(DenseMixing(channels)),
                BoundedCoupling(channels, hidden, convolutional=True),
            ]
    return Chain([*layers, Flatten((channels, height, width))])


def dense_glow(width: int, depth: int, hidden: int) -> Chain:
    """Build Glow for vectors. A final linear layer lets any direction reach any output."""
    layers: list[Invertible] = []
    for _ in range(depth):
        layers += [
            ActNorm(width),
            DenseMixing(width),
            BoundedCoupling(width, hidden, convolutional=False),
        ]
    return Chain([*layers, DenseMixing(width)])
