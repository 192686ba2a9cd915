"""The encoders and decoders of `cvae`: gated convolutions for pictures, and SELU layers."""

from torch import Tensor, nn


class GatedConvolution(nn.Module):
    """Computes relu(a) * sigmoid(b) from a convolution's two halves (van den Oord et al. 2016)."""

    def __init__(self, inputs: int, outputs: int, resize: str | None = None) -> None:
        super().__init__()
        kind = nn.ConvTranspose2d if resize == "double" else nn.Conv2d
        kernel, stride = (3, 1) if resize is None else (4, 2)
        self.convolution = kind(inputs, 2 * outputs, kernel, stride, padding=1)
        # The gate halves the signal, so larger initial weights keep it from fading with depth.
        taps = inputs * (4 if resize == "double" else kernel**2)
        nn.init.normal_(self.convolution.weight, std=2 / taps**0.5)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.glu(self.convolution(x).movedim(1, -1)).movedim(-1, 1).relu()


def picture_encoder(
    inputs: int, outputs: int, channels: int, levels: int, halvings: int
) -> nn.Sequential:
    """Build an image encoder of `levels` convolution blocks, each with twice the last's channels.

    The first `halvings` blocks also halve the image's height and width.
    """
    layers: list[nn.Module] = []
    for level in range(levels):
        width = channels * 2**level
        layers += [
            GatedConvolution(inputs, width, "halve" if level < halvings else None),
            GatedConvolution(width, width),
        ]
        inputs = width
    return nn.Sequential(*layers, nn.Conv2d(inputs, outputs, 1))


def picture_decoder(
    inputs: int, outputs: int, channels: int, levels: int, halvings: int
) -> nn.Sequential:
    """Build the mirror image of `picture_encoder`."""
    layers: list[nn.Module] = []
    for level in reversed(range(levels)):
        width = channels * 2**level
        layers.append(GatedConvolution(inputs, width))
        inputs = width // 2
        if level:
            layers.append(GatedConvolution(width, inputs, "double" if level < halvings else None))
    if halvings:
        return nn.Sequential(*layers, nn.ConvTranspose2d(channels, outputs, 4, 2, padding=1))
    return nn.Sequential(*layers, nn.Conv2d(channels, outputs, 3, padding=1))


def dense_coder(inputs: int, outputs: int, hidden: int, levels: int = 1) -> nn.Sequential:
    layers: list[nn.Module] = []
    for _ in range(levels):
        layers += [nn.Linear(inputs, hidden), nn.SELU()]
        inputs = hidden
    return nn.Sequential(*layers, nn.Linear(inputs, outputs))
