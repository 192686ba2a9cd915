"""An image flow that first computes the concept code z_b, and transforms every pixel given z_b.

A concept such as colour affects every pixel. Plain Glow computes z_b only in its last layer, so
each patch has to undo the colour by itself, and z_b cannot restore it.

This flow runs on the picture padded with zeros. Its first coupling writes z_b = g(x) into the
padding, and all later layers are invertible for a given z_b, so x comes back exactly.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from cct.methods.classifiers import Column, cross_entropy
from cct.nn.flows import Chain, Invertible
from cct.nn.glow import glow
from cct.nn.optimisers import Adam

READER_CHANNELS = 32
"""The concept classifier is this narrow to train quickly. A change breaks saved models."""
READER_STEPS, READER_BATCH, READER_RATE = 400, 64, 1e-2
"""The classifier trains briefly, which suits concepts as easy to see as a colour."""
CHANNEL_MAPS = 2
"""This many per-pixel affine maps precede Glow. Changing the count breaks saved models."""


class Reader(nn.Module):
    """Predicts each concept's logits from an image. Only concept labels train it."""

    def __init__(self, channels: int, values: list[int]) -> None:
        super().__init__()
        self.values = values
        self.maps = nn.Sequential(
            *(nn.Conv2d(channels, READER_CHANNELS, 4, 2, 1), nn.ReLU()),
            *(nn.Conv2d(READER_CHANNELS, READER_CHANNELS, 3, 2, 1), nn.ReLU()),
            *(nn.Conv2d(READER_CHANNELS, READER_CHANNELS, 3, 2, 1), nn.ReLU()),
        )
        self.last = nn.Linear(2 * READER_CHANNELS, sum(values))

    def forward(self, pictures: Tensor) -> list[Tensor]:
        maps = self.maps(nn.functional.pad(pictures, (0, 1, 0, 1))).flatten(2)
        return list(self.last(torch.cat([maps.mean(2), maps.amax(2)], 1)).split(self.values, 1))


class ChannelMap(nn.Module):
    """Maps each pixel's channels by y = L D U x + b, with all four computed from the concept code.

    L and U are unit triangular and D is diagonal, so the map is easy to invert.
    """

    def __init__(self, channels: int, condition_width: int) -> None:
        super().__init__()
        self.channels = channels
        self.terms = nn.Linear(condition_width, channels * (channels + 1), bias=False)
        nn.init.zeros_(self.terms.weight)

    def _parts(self, condition: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        terms = self.terms(condition).unflatten(1, (self.channels, -1))
        square, shift = terms[..., :-1], terms[..., -1:]
        log_scale = (square * torch.eye(self.channels, device=condition.device)).sum(
            2, keepdim=True
        )
        return square.tril(-1), log_scale, square.triu(1), shift

    def _solved(self, triangle: Tensor, y: Tensor) -> Tensor:
        """Solve y = x + triangle @ x. The iteration is exact, because `triangle` is nilpotent."""
        x = y
        for _ in range(self.channels - 1):
            x = y - triangle @ x
        return x

    def forward(self, pictures: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        (lower, log_scale, upper, shift), x = self._parts(condition), pictures.flatten(2)
        x = (x + upper @ x) * log_scale.exp()
        return (x + lower @ x + shift).reshape(pictures.shape), log_scale.sum((1, 2)) * x.shape[2]

    def inverse(self, pictures: Tensor, condition: Tensor) -> Tensor:
        lower, log_scale, upper, shift = self._parts(condition)
        x = self._solved(lower, pictures.flatten(2) - shift) * (-log_scale).exp()
        return self._solved(upper, x).reshape(pictures.shape)


class ConditionedGlow(Invertible):
    shares: Tensor

    def __init__(
        self,
        shape: tuple[int, int, int],
        values: list[int],
        zb: int,
        levels: int,
        depth: int,
        hidden: int,
    ) -> None:
        super().__init__()
        self.condition_width = zb * len(values)
        self.reader = Reader(shape[0], values)
        self.register_buffer("shares", torch.zeros(sum(values)))
        self.codes = nn.ParameterList(torch.randn(count, zb) / zb**0.5 for count in values)
        self._maps = [ChannelMap(shape[0], self.condition_width) for _ in range(CHANNEL_MAPS)]
        self.maps = nn.ModuleList(self._maps)
        self.glow: Chain = glow(shape, levels, depth, hidden)

    def train_reader(
        self, draw: Callable[[Tensor], Tensor], rows: Tensor, columns: list[Column]
    ) -> None:
        """Train and freeze the concept classifier. `draw` maps row indices to their images."""
        optimiser = Adam(self.reader.parameters(), READER_RATE, steps=READER_STEPS)
        for batch in rows[torch.randint(len(rows), (READER_STEPS, READER_BATCH)).to(rows.device)]:
            read = zip(self.reader(draw(batch)), columns, strict=True)
            losses = [cross_entropy(logits[None], column.codes[batch]) for logits, column in read]
            optimiser.descend(torch.stack(losses).sum())
        self.reader.requires_grad_(False)
        self.shares.copy_(torch.cat([column.shares for column in columns]))

    def _zb(self, pictures: Tensor) -> Tensor:
        """Return the concept code, centred so that zero stands for the average concept value."""
        parts = zip(
            self.reader(pictures), self.shares.split(self.reader.values), self.codes, strict=True
        )
        return torch.cat([(read.softmax(1) - shares) @ codes for read, shares, codes in parts], 1)

    def initialise(self, x: Tensor) -> None:
        self.glow.initialise(x)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        condition, total = self._zb(x), x.new_zeros(x.shape[0])
        for layer in self._maps:
            x, log_det = layer(x, condition)
            total = total + log_det
        rest, log_det = self.glow(x)
        return torch.cat([condition, rest], 1), total + log_det

    def inverse(self, y: Tensor) -> Tensor:
        x = self.glow.inverse(y[:, self.condition_width :])
        for layer in reversed(self._maps):
            x = layer.inverse(x, y[:, : self.condition_width])
        return x
