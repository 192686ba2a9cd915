"""A frozen network whose named submodules can be read as pooled vectors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from cct.errors import InputError
from cct.saving.storable import Storable

OUTPUT_LAYER = "output"
GRID_SIDE = 2


class _AllCaptured(Exception):  # noqa: N818 - a signal, not an error
    """Ends the forward pass: later layers are never run."""


def first_tensor(output: Any) -> Tensor | None:
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return next((found for item in output if (found := first_tensor(item)) is not None), None)
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def channels_first(maps: Tensor) -> Tensor:
    _, first, second, third = maps.shape
    return maps.permute(0, 3, 1, 2) if first == second != third else maps


def pool(output: Tensor, pooling: str, token_mask: Tensor | None) -> Tensor:
    """(rows, width) from vectors, from token sequences or from convolutional maps."""
    if output.ndim <= 2 or pooling == "flatten":
        return output.reshape(len(output), -1).clone()
    if output.ndim == 3 and pooling == "cls":
        return output[:, 0].clone()
    if output.ndim == 3 and pooling == "mean":
        if token_mask is None or token_mask.shape != output.shape[:2]:
            return output.mean(1)
        return (output * token_mask[..., None]).sum(1) / token_mask.sum(1, keepdim=True)
    if output.ndim == 4 and pooling in ("mean", "grid"):
        side = GRID_SIDE if pooling == "grid" else 1
        return nn.functional.adaptive_avg_pool2d(channels_first(output), side).flatten(1)
    raise InputError(
        f"source.pooling: '{pooling}' does not apply to a layer of shape "
        f"{tuple(output.shape[1:])}. Tokens take mean or cls; maps take mean, grid or flatten."
    )


class Decoding:
    """A backbone that can turn features back into pictures."""

    pooling: str

    def decode(self, layer: str, features: Tensor) -> Tensor:
        """The pictures, from 0 to 1, that a layer's flattened features stand for."""
        raise NotImplementedError


class Backbone(Storable):
    pooling: str

    def network(self) -> nn.Module:
        raise NotImplementedError

    def run(self, items: Any, viewed: Tensor) -> tuple[Callable[[], Any], Tensor | None]:
        """Preprocess a batch. Returns the call to the network, and which tokens are real."""
        raise NotImplementedError

    def named_layers(self) -> dict[str, nn.Module]:
        layers = dict(self.network().named_modules())
        return {OUTPUT_LAYER: layers.pop(""), **layers}

    @contextmanager
    def _watching(
        self, names: Sequence[str], seen: Callable[[str, Tensor], None]
    ) -> Iterator[None]:
        def hook_for(name: str) -> Callable[..., None]:
            def hook(_module: nn.Module, _inputs: Any, output: Any) -> None:
                if (tensor := first_tensor(output)) is not None:
                    seen(name, tensor)

            return hook

        layers = self.named_layers()
        handles = [layers[name].register_forward_hook(hook_for(name)) for name in names]
        try:
            yield
        finally:
            for handle in handles:
                handle.remove()

    @torch.no_grad()
    def trace(self, items: Any, viewed: Tensor) -> dict[str, tuple[int, ...]]:
        """The shape of each readable layer's output for one row, in the order of finishing."""
        shapes: dict[str, tuple[int, ...]] = {}

        def seen(name: str, output: Tensor) -> None:
            if output.ndim and len(output) == len(viewed):
                shapes.setdefault(
                    name, tuple((channels_first(output) if output.ndim == 4 else output).shape[1:])
                )

        call, _ = self.run(items, viewed)
        with self._watching(list(self.named_layers()), seen):
            call()
        return shapes

    def forward(self, items: Any, viewed: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        call, token_mask = self.run(items, viewed)
        pooled: dict[str, Tensor] = {}

        def seen(name: str, output: Tensor) -> None:
            if name not in pooled:
                pooled[name] = pool(output.float(), self.pooling, token_mask)
            if len(pooled) == len(layers):
                raise _AllCaptured

        with self._watching(layers, seen), suppress(_AllCaptured):
            call()
        return pooled
