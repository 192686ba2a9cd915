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
"""With `pooling: grid`, a feature map is average-pooled to this height and width.

A finer grid would multiply the number of features.
"""

# These are the names of the input tensors that preprocessing can produce.
ENCODED = "encoded"  # The raw inputs as numbers. A spec names them as the layer `input`.
SQUARES = "squares"  # Images resized to squares, with 8-bit pixel values.
PIXELS = "pixel_values"  # Images resized and normalised as the model's library does it.
TOKEN_MASK = "attention_mask"  # The mask is 1 for a real token and 0 for padding.

Tensors = dict[str, Tensor]
LayerCallback = Callable[[str, Tensor, Tensor | None], None]
"""A function that is called with a layer's name, its output and the attention mask."""


class Prepared(dict[str, Tensor]):
    """A batch that is already preprocessed into tensors, so that preprocessing is skipped."""


class _AllCaptured(Exception):  # noqa: N818 - a signal, not an error
    """Raised by a hook to stop the forward pass once all requested layers have been read."""


def parts_of(layer: str, known: Container[str]) -> list[str]:
    """Split a name such as `layer3+layer4` into the layers whose features are concatenated."""
    return [layer] if layer in known else layer.split(JOIN)


def first_tensor(output: Any) -> Tensor | None:
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, list | tuple):
        return next((found for found in map(first_tensor, output) if found is not None), None)
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def channels_first(maps: Tensor) -> Tensor:
    _, first, second, third = maps.shape
    return maps.permute(0, 3, 1, 2) if first == second != third else maps


def pool(output: Tensor, pooling: str, token_mask: Tensor | None) -> Tensor:
    """Pool vectors, token sequences or convolutional maps into a (rows, width) matrix."""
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
        """Reconstruct images, with values from 0 to 1, from a layer's flattened features."""
        raise NotImplementedError


class Backbone(Storable):
    """A feature extractor. Subclasses give its network and preprocessing, and hooks read layers."""

    pooling: str
    can_be_cut: ClassVar[bool] = False
    """Whether an exported model may omit the weights after the last layer that it reads."""
    prepares_rows_alone: ClassVar[bool] = False
    """Whether rows can be preprocessed one at a time in threads, and concatenated afterwards."""
    pads_rows: ClassVar[bool] = False
    """Whether rows are padded to the longest in their batch, which changes some models' outputs."""

    def network(self) -> nn.Module:
        raise NotImplementedError

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        """Turn a batch of raw items into the network's input tensors, by name."""
        return {ENCODED: encoded}

    def call(self, tensors: Tensors) -> Any:
        raise NotImplementedError

    def run(self, items: Any, encoded: Tensor) -> tuple[Callable[[], Any], Tensor | None]:
        """Preprocess a batch. Return a function that runs the network, and the attention mask."""
        tensors = items if isinstance(items, Prepared) else self.preprocess(items, encoded)
        return partial(self.call, tensors), None

    def batch_first(self, output: Tensor, token_mask: Tensor | None) -> Tensor:
        """Put the batch axis of a layer's output first, and drop padding that the model added."""
        return output

    def named_layers(self) -> dict[str, nn.Module]:
        layers = dict(self.network().named_modules())
        return {OUTPUT_LAYER: layers.pop(""), **layers}

    def _run_with_hooks(
        self,
        call: Callable[[], Any],
        names: Sequence[str],
        on_output: Callable[[str, Tensor], None],
    ) -> None:
        """Run the network, and pass the output of each named layer to the callback."""

        def hook(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
            tensor = first_tensor(output)
            if tensor is not None and tensor.ndim:
                on_output(name, tensor)

        layers = self.named_layers()
        with ExitStack() as hooks, suppress(_AllCaptured):
            for name in names:
                hooks.enter_context(layers[name].register_forward_hook(partial(hook, name)))
            call()

    def _run_batch(
        self, items: Any, encoded: Tensor, names: Sequence[str], on_output: LayerCallback
    ) -> None:
        """Run a raw batch, and call `on_output` for each named layer with a batch axis."""
        call, token_mask = self.run(items, encoded)
        rows = len(encoded)

        def by_row(name: str, output: Tensor) -> None:
            output = self.batch_first(output, token_mask)
            if len(output) == len(encoded if token_mask is None else token_mask):
                on_output(name, output[:rows], None if token_mask is None else token_mask[:rows])

        self._run_with_hooks(call, names, by_row)

    def _pooling_into(self, pooled: Tensors, count: int) -> LayerCallback:
        def on_output(name: str, output: Tensor, token_mask: Tensor | None) -> None:
            if name not in pooled:
                pooled[name] = pool(output.float(), self.pooling, token_mask)
            if len(pooled) == count:
                raise _AllCaptured

        return on_output

    def traceable_layers(self, tensors: Tensors, layers: Sequence[str]) -> Tensors:
        """Compute pooled layers from preprocessed tensors, in a way that ONNX export can trace."""
        pooled, mask = Tensors(), tensors.get(TOKEN_MASK)
        on_output = self._pooling_into(pooled, len(layers))
        with tracer_stack_kept():
            self._run_with_hooks(
                partial(self.call, tensors),
                layers,
                lambda name, output: on_output(name, self.batch_first(output, mask), mask),
            )
        return pooled

    @torch.no_grad()
    def trace(self, items: Any, encoded: Tensor) -> dict[str, tuple[int, ...]]:
        """Return the output shape of every layer for one row, in the order that the layers run."""
        shapes: dict[str, tuple[int, ...]] = {}

        def on_output(name: str, output: Tensor, _: Tensor | None) -> None:
            shapes.setdefault(
                name, tuple((channels_first(output) if output.ndim == 4 else output).shape[1:])
            )

        self._run_batch(items, encoded, list(self.named_layers()), on_output)
        return shapes

    def forward(self, items: Any, encoded: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
        pooled = Tensors()
        self._run_batch(items, encoded, layers, self._pooling_into(pooled, len(layers)))
        if lacking := [name for name in layers if name not in pooled]:
            raise InputError(
                f"The source's layer '{lacking[0]}' does not give one output for each row. "
                "Choose another in `space.layer`."
            )
        return pooled
