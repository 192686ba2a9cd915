"""Checks that a Hugging Face model gives the same logits in cct as in plain transformers."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cct.core.errors import InputError
from cct.data.modalities.images import ImageEncoder
from cct.nn.half_precision import HALF, FullPrecisionProducts
from cct.sources.tokens import LONG_PROBE, probe_texts

if TYPE_CHECKING:
    from cct.sources.whole.hugging_face import HuggingFaceNetwork, Pretrained


def checked_inputs(network: "HuggingFaceNetwork") -> list[Any]:
    """Make up test images, or test texts that are short enough not to be truncated."""
    if network.reads_images:
        return ImageEncoder(1).sample()
    texts = network.probes()
    texts.append(f"{texts[0]} {probe_texts(network.preprocessor, [LONG_PROBE])[0]}")
    return [text for text in texts if not network.count_cut([text])]


@torch.no_grad()
def library_logits(
    network: "HuggingFaceNetwork", model: Any, preprocessor: Any, items: Sequence[Any]
) -> Tensor:
    """Compute the reference outputs with the model's own library, one item at a time."""
    with FullPrecisionProducts() if model.dtype in HALF else nullcontext():
        return torch.stack(
            [network.by_its_library(model, preprocessor, each) for each in items]
        ).float()


@torch.no_grad()
def check_is_read_alike(source: "Pretrained", network: "HuggingFaceNetwork") -> None:
    name, model, items = source.name, source.model, checked_inputs(network)
    if not items:
        return
    expected = library_logits(network, model, source.preprocessor, items)
    found = network.eval().answer(items)
    if not expected.isfinite().all():
        raise InputError(f"source: {name} gives NaN or infinity. Check its weights.")
    if found.shape != expected.shape or not network.agrees(expected, found):
        raise InputError(
            f"source: cct cannot run {name}, a {type(model).__name__}, as its library does: their "
            "outputs differ, so no figure would hold. Wrap the model in a `python:` source."
        )
