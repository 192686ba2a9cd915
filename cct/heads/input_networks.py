"""Trainable networks that read the raw input, beside or instead of a pretrained model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.core.extras import require
from cct.nn.convolutions import LEAK, halving
from cct.nn.standardiser import Standardiser, as_float
from cct.nn.tracing import is_tracing
from cct.storage.storable import Storable

FOR_PICTURES = ("three_layer", "resnet18", "cnn")
NUMBERS_AT_ONCE = 2**20
"""An inference batch holds this many input numbers, which bounds the memory of its activations."""

Built = tuple[nn.Module, int]
"""A builder returns a network and the width of its output."""


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    name: str = "small"
    width: int | None = None
    channels: int | None = None
    trained_first: bool = False


def _small(shape: list[int], width: int = 64, channels: int = 16) -> Built:
    """Build one dense layer for vectors, or convolutions that shrink an image to 4 pixels."""
    if len(shape) != 3:
        return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU()), width
    inputs, rows, columns = shape
    layers: list[nn.Module] = []
    filters = channels
    while not layers or min(rows, columns) > 4:
        layers += [nn.Conv2d(inputs, filters, 3, stride=2, padding=1), nn.LeakyReLU(LEAK)]
        inputs, rows, columns = filters, (rows + 1) // 2, (columns + 1) // 2
        filters = min(2 * filters, 4 * channels)
    last = nn.Linear(inputs * rows * columns, width)
    return nn.Sequential(*layers, nn.Flatten(), last, nn.LeakyReLU(LEAK)), width


def _three_layer(shape: list[int], width: int = 64, channels: int = 64) -> Built:
    """Build the network in Table 6 of the concept transfer paper.

    Its last convolution covers the whole feature map, so it is written as a linear layer.
    """
    whole_map = channels * (shape[1] // 2) * (shape[2] // 2)
    return nn.Sequential(halving(3, channels), nn.Flatten(), nn.Linear(whole_map, width)), width


def _resnet18(shape: list[int], **_: int) -> Built:
    network = require("torchvision.models").resnet18(weights=None)
    width, network.fc = network.fc.in_features, nn.Identity()
    return network, width


def _cnn(shape: list[int], channels: int = 64, **_: int) -> Built:
    """Build the null-sampling paper's CNN. Each level doubles the filters and halves the sides."""
    layers: list[nn.Module] = []
    filters = shape[0]
    for level in range(int(math.log2(min(shape[1:])))):
        for _convolution in range(2):
            inputs, filters = filters, channels * 2**level
            layers += [
                nn.Conv2d(inputs, filters, 3, padding=1, bias=False),
                nn.BatchNorm2d(filters),
                nn.ReLU(),
            ]
        layers.append(nn.MaxPool2d(2))
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), filters


def _mlp(shape: list[int], width: int = 35, **_: int) -> Built:
    """Build the null-sampling paper's baseline network for tables."""
    layers = nn.Linear(math.prod(shape), width), nn.SELU(), nn.Linear(width, width)
    return nn.Sequential(nn.Flatten(), *layers), width


_BUILDERS: dict[str, Callable[..., Built]] = {
    "small": _small,
    "three_layer": _three_layer,
    "resnet18": _resnet18,
    "cnn": _cnn,
    "mlp": _mlp,
}


class InputNetwork(Storable, kind="own_network"):
    def __init__(
        self, name: str, shape: list[int], width: int | None, channels: int | None
    ) -> None:
        super().__init__()
        self.shape = shape
        sizes = {"width": width, "channels": channels}
        self.layers, self.width = _BUILDERS[name](shape, **{k: v for k, v in sizes.items() if v})
        self.standardiser = Standardiser(self.width)
        """The standardiser is the identity unless this network is frozen under a new head."""

    def forward(self, inputs: Tensor) -> Tensor:
        at_once = max(1, NUMBERS_AT_ONCE // math.prod(self.shape))
        parts = [inputs] if self.training or is_tracing() else inputs.split(at_once)
        outputs = [self.layers(as_float(part)) for part in parts]
        return self.standardiser(outputs[0] if len(outputs) == 1 else torch.cat(outputs))
