"""Shrinks an exported model by dropping the weights after the last layer that it reads."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from cct.core.parameters import INPUT_LAYER
from cct.sources.source import Source


class _ParameterRecorder(TorchFunctionMode):
    """A context that records which parameters are passed to torch functions."""

    def __init__(self) -> None:
        super().__init__()
        self.parameters: set[int] = set()

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        given = tree_leaves((args, kwargs))
        self.parameters.update(id(each) for each in given if isinstance(each, torch.nn.Parameter))
        return function(*args, **(kwargs or {}))


@torch.no_grad()
def cut_after(source: Source, layers: Sequence[str]) -> Source:
    """Drop the weights that these layers do not need. The given model is changed in place."""
    backbone = source.backbone
    if set(layers) == {INPUT_LAYER}:
        return Source(source.encoder, None, source.batch_size, False)
    if backbone is None or not backbone.can_be_cut:
        return source
    tensors = source.preprocess(source.encoder.sample()[:1], layers)
    with _ParameterRecorder() as whole:
        backbone.call(tensors)
    with _ParameterRecorder() as needed:
        source.traceable_layers(tensors, layers)
    # Keep weights that the sample never used: in a mixture of experts, other inputs may need them.
    later = whole.parameters - needed.parameters
    named = backbone.named_parameters(remove_duplicate=False)
    dropped = [name for name, parameter in named if id(parameter) in later]
    return Source(
        source.encoder, backbone, source.batch_size, source.uses_bfloat16, dropped or None
    )
