"""The convolutional blocks that the concept transfer paper builds its networks from."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from cct.nn.flows import VARIANCE_FLOOR

LEAK = 0.2
"""The negative slope of LeakyReLU, at the value that is usual since DCGAN."""


class ChannelActNorm(nn.Module):
    """A learned shift and scale for each channel, set from one batch by `start_from_batch`."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(channels, 1, 1))
        self.scale = nn.Parameter(torch.ones(channels, 1, 1))

    def start_from(self, maps: Tensor) -> None:
        variance, mean = torch.var_mean(maps, (0, 2, 3), correction=0)
        self.shift.copy_(-mean[:, None, None])
        self.scale.copy_(variance.clamp_min(VARIANCE_FLOOR).rsqrt()[:, None, None])

    def forward(self, maps: Tensor) -> Tensor:
        return torch.addcmul(self.shift * self.scale, maps, self.scale)


def normalised(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(convolution, ChannelActNorm(convolution.out_channels), nn.LeakyReLU(LEAK))


def halving(inputs: int, outputs: int) -> nn.Sequential:
    """Build a convolution block that halves the image's height and width."""
    return normalised(nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False))


@torch.no_grad()
def start_from_batch(network: nn.Module, run: Callable[[], object]) -> None:
    """Give each ActNorm zero mean and unit variance on the batch that `run` sends through."""
    handles = [
        layer.register_forward_pre_hook(lambda norm, given: norm.start_from(given[0]))
        for layer in network.modules()
        if isinstance(layer, ChannelActNorm)
    ]
    if handles:
        run()
    for handle in handles:
        handle.remove()
