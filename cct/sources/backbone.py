"""A frozen network whose named submodules can be read as pooled vectors."""

from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.nn.tracing import tracer_stack_kept
from cct.storage.storable import Storable

OUTPUT_LAYER = "output"
JOIN = "+"
GRID_SIDE = 2

ENCODED, SQUARES, PIXELS, TOKEN_MASK = "encoded", "squares", "pixel_values", "attention_mask"
"""Tensors: the layer `input`; pictures as square bytes; normalised pictures; the real tokens."""

Tensors = dict[str, Tensor]
Seen = Callable[[str, Tensor, Tensor | None], None]
"""Takes a layer's name, its output, and which tokens are real."""


class Prepared(dict[str, Tensor]):
    """A batch that `preprocess` has seen already. It also holds `ENCODED`."""


class _AllCaptured(Exception):  # noqa: N818 - a signal, not an error
    """Ends the forward pass: later layers are never run."""


def parts_of(layer: str, known: Container[str]) -> list[str]:
    """The layers that a name such as `layer3+layer4` puts side by side."""
    return [layer] if layer in known else layer.split(JOIN)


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
        return output.reshape(output.shape[0], -1).clone()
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
    can_be_cut: ClassVar[bool] = False
    """Whether an export may leave out the weights that come after its layers."""
    prepares_rows_alone: ClassVar[bool] = False
    """Whether rows can be preprocessed one at a time in threads, and concatenated afterwards."""
    pads_rows: ClassVar[bool] = False
    """Whether rows are padded to the longest in their batch, which changes some models' outputs."""

    def network(self) -> nn.Module:
        raise NotImplementedError

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        """The network's inputs, by name."""
        return {ENCODED: encoded}

    def call(self, tensors: Tensors) -> Any:
        raise NotImplementedError

    def run(self, items: Any, encoded: Tensor) -> tuple[Callable[[], Any], Tensor | None]:
        """Returns the call to the network, and which tokens are real."""
        tensors = items if isinstance(items, Prepared) else self.preprocess(items, encoded)
        return partial(self.call, tensors), None

    def arranged(self, output: Tensor, token_mask: Tensor | None) -> Tensor:
        """A layer's output with the rows first, and with only the tokens that the mask covers."""
        return output

    def named_layers(self) -> dict[str, nn.Module]:
        layers = dict(self.network().named_modules())
        return {OUTPUT_LAYER: layers.pop(""), **layers}

    def _hooked(
        self, call: Callable[[], Any], names: Sequence[str], seen: Callable[[str, Tensor], None]
    ) -> None:
        """Run the network, and show `seen` each output of these layers."""

        def hook(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            if (tensor := first_tensor(output)) is not None and tensor.ndim:
                seen(name, tensor)

        layers = self.named_layers()
        with ExitStack() as hooks, suppress(_AllCaptured):
            for name in names:
                hooks.enter_context(layers[name].register_forward_hook(partial(hook, name)))
            call()

    def _watch(self, items: Any, encoded: Tensor, names: Sequence[str], seen: Seen) -> None:
        """As `_hooked`, for a raw batch, and only the outputs that have one entry a row."""
        call, token_mask = self.run(items, encoded)
        rows = len(encoded)

        def by_row(name: str, output: Tensor) -> None:
            output = self.arranged(output, token_mask)
            if len(output) == len(encoded if token_mask is None else token_mask):
                seen(name, output[:rows], None if token_mask is None else token_mask[:rows])

        self._hooked(call, names, by_row)

    def _pooling_into(self, pooled: Tensors, count: int) -> Seen:
        def seen(name: str, output: Tensor, token_mask: Tensor | None) -> None:
            if name not in pooled:
                pooled[name] = pool(output.float(), self.pooling, token_mask)
            if len(pooled) == count:
                raise _AllCaptured

        return seen

    def traceable_layers(self, tensors: Tensors, layers: Sequence[str]) -> Tensors:
        """As `forward`, from preprocessed tensors and without a look at the batch's size."""
        pooled, mask = Tensors(), tensors.get(TOKEN_MASK)
        seen = self._pooling_into(pooled, len(layers))
        with tracer_stack_kept():
            self._hooked(
                partial(self.call, tensors),
                layers,
                lambda name, output: seen(name, self.arranged(output, mask), mask),
            )
        return pooled

    @torch.no_grad()
    def trace(self, items: Any, encoded: Tensor) -> dict[str, tuple[int, ...]]:
        """The shape of each readable layer's output for one row, in the order of finishing."""
        shapes: dict[str, tuple[int, ...]] = {}

        def seen(name: str, output: Tensor, _: Tensor | None) -> None:
            shapes.setdefault(
                name, tuple((channels_first(output) if output.ndim == 4 else output).shape[1:])
            )

        self._watch(items, encoded, list(self.named_layers()), seen)
        return shapes

    def forward(self, items: Any, encoded: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        pooled = Tensors()
        self._watch(items, encoded, layers, self._pooling_into(pooled, len(layers)))
        if lacking := [name for name in layers if name not in pooled]:
            raise InputError(
                f"The source's layer '{lacking[0]}' does not give one output for each row. "
                "Choose another in `space.layer`."
            )
        return pooled
