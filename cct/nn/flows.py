"""Invertible layers on vectors.

`forward` maps x of shape (rows, width) to (y, log|det dy/dx|), the latter of shape (rows,).
`inverse` maps y back to x.
"""

import torch
from torch import Tensor, nn

VARIANCE_FLOOR = 1e-4
"""A constant dimension is scaled up at most 100 times, instead of being divided by zero."""


class Invertible(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def initialise(self, x: Tensor) -> None:
        """Set the parameters whose starting values depend on the data, from one batch."""


class ActNorm(Invertible):
    """Computes y = (x + shift) * exp(log_scale), and starts at zero mean and unit variance."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(width))
        self.log_scale = nn.Parameter(torch.zeros(width))

    @torch.no_grad()
    def initialise(self, x: Tensor) -> None:
        self.shift.copy_(-x.mean(0))
        self.log_scale.copy_(-0.5 * x.var(0, correction=0).clamp_min(VARIANCE_FLOOR).log())

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return (x + self.shift) * self.log_scale.exp(), self.log_scale.sum().expand(x.shape[0])

    def inverse(self, y: Tensor) -> Tensor:
        return y * (-self.log_scale).exp() - self.shift


class DenseMixing(Invertible):
    """Computes y = x W, with a learned W that starts as a random rotation."""

    inverted: Tensor | None
    log_det: Tensor | None

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.linalg.qr(torch.randn(width, width)).Q.contiguous())
        self.register_buffer("inverted", None, persistent=False)
        self.register_buffer("log_det", None, persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x @ self.weight, self._log_det().expand(x.shape[0])

    def inverse(self, y: Tensor) -> Tensor:
        return y @ self._inverted()

    def _log_det(self) -> Tensor:
        return torch.linalg.slogdet(self.weight).logabsdet if self.log_det is None else self.log_det

    def _inverted(self) -> Tensor:
        if self.inverted is not None:
            return self.inverted
        return torch.linalg.inv_ex(self.weight.double()).inverse.to(self.weight.dtype)

    def precompute(self) -> None:
        """Cache the inverse and determinant of a trained W, because ONNX cannot compute them."""
        self.inverted, self.log_det = self._inverted(), self._log_det()


class Shuffle(Invertible):
    """A fixed random permutation of the dimensions."""

    order: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("order", torch.randperm(width))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x[:, self.order], x.new_zeros(x.shape[0])

    def inverse(self, y: Tensor) -> Tensor:
        return y[:, self.order.argsort()]


class AffineCoupling(Invertible):
    """A RealNVP coupling: x = (a, b) maps to (a, b * exp(tanh s(a)) + t(a)).

    The layer starts as the identity.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.sizes = [width // 2, width - width // 2]
        last = nn.Linear(hidden, 2 * self.sizes[1])
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        self.network = nn.Sequential(
            nn.Linear(self.sizes[0], hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU(), last
        )

    def _log_scale_and_shift(self, fixed: Tensor) -> tuple[Tensor, Tensor]:
        raw_scale, shift = self.network(fixed).chunk(2, dim=1)
        return raw_scale.tanh(), shift

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        fixed, moved = x.split(self.sizes, dim=1)
        log_scale, shift = self._log_scale_and_shift(fixed)
        return torch.cat([fixed, moved * log_scale.exp() + shift], dim=1), log_scale.sum(1)

    def inverse(self, y: Tensor) -> Tensor:
        fixed, moved = y.split(self.sizes, dim=1)
        log_scale, shift = self._log_scale_and_shift(fixed)
        return torch.cat([fixed, (moved - shift) * (-log_scale).exp()], dim=1)


class Chain(Invertible):
    """Applies invertible layers in sequence, and sums their log-determinants."""

    def __init__(self, layers: list[Invertible]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self._steps = layers

    @torch.no_grad()
    def initialise(self, x: Tensor) -> None:
        for layer in self._steps:
            layer.initialise(x)
            x, _ = layer(x)

    @torch.no_grad()
    def start_as(self, rotation: Tensor) -> None:
        """Make an untrained flow, whose couplings are still the identity, compute `rotation`."""
        *earlier, last = [layer for layer in self._steps if isinstance(layer, DenseMixing)]
        for layer in earlier:
            rotation = layer.weight.T @ rotation
        last.weight.copy_(rotation)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        total = x.new_zeros(x.shape[0])
        for layer in self._steps:
            x, log_det = layer(x)
            total = total + log_det
        return x, total

    def inverse(self, y: Tensor) -> Tensor:
        for layer in reversed(self._steps):
            y = layer.inverse(y)
        return y


def dense_flow(width: int, blocks: int, hidden: int, *, learned_mixing: bool) -> Chain:
    mixing = DenseMixing if learned_mixing else Shuffle
    layers: list[Invertible] = []
    for _ in range(blocks):
        layers += [ActNorm(width), AffineCoupling(width, hidden), mixing(width)]
    return Chain(layers)
