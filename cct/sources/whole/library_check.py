"""Checks that a Hugging Face model gives the same logits in cct as in plain transformers."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from cct.core.errors import InputError
from cct.data.modalities.images import ImageEncoder
from cct.nn.half_precision import HALF, FullPrecisionProducts
from cct.sources.backbone import PIXELS
from cct.sources.tokens import LONG_PROBE, probe_texts

if TYPE_CHECKING:
    from cct.sources.whole.hugging_face import HuggingFaceNetwork


def checked_inputs(network: "HuggingFaceNetwork") -> list[Any]:
    """Make up test images, or test texts that are short enough not to be truncated."""
    if network.reads_images:
        return ImageEncoder(1).sample()
    texts = network.probes()
    texts.append(f"{texts[0]} {probe_texts(network.preprocessor, [LONG_PROBE])[0]}")
    return [text for text in texts if not network.count_cut([text])]


def _one_row(network: "HuggingFaceNetwork", model: Any, preprocessor: Any, item: Any) -> Tensor:
    if network.reads_images:
        return model(preprocessor([item], return_tensors="pt")[PIXELS].to(model.dtype)).logits[0]
    inputs = preprocessor([item], return_tensors="pt", return_special_tokens_mask=True)
    is_added = inputs.pop("special_tokens_mask")[0]
    logits = model(**inputs).logits[0]
    if network.needs_a_mask:
        return logits[inputs["input_ids"][0] == preprocessor.mask_token_id][0]
    return logits[is_added == 0][-1] if network.per_token else logits


@torch.no_grad()
def library_logits(
    network: "HuggingFaceNetwork", model: Any, preprocessor: Any, items: Sequence[Any]
) -> Tensor:
    """Compute the reference logits with plain transformers, one item at a time."""
    with FullPrecisionProducts() if model.dtype in HALF else nullcontext():
        return torch.stack([_one_row(network, model, preprocessor, each) for each in items]).float()


@torch.no_grad()
def check_is_read_alike(
    name: str, network: "HuggingFaceNetwork", model: Any, preprocessor: Any
) -> None:
    items = checked_inputs(network)
    if not items:
        return
    expected = library_logits(network, model, preprocessor, items)
    found = network.eval().answer(items)
    if not expected.isfinite().all():
        raise InputError(f"source: {name} gives NaN or infinity. Check its weights.")
    if found.shape != expected.shape or not network.agrees(expected, found):
        raise InputError(
            f"source: cct cannot run {name}, a {type(model).__name__}, as transformers does: their "
            "outputs differ, so no figure would hold. Wrap the model in a `python:` source."
        )
