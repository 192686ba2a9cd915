"""A source: raw input in, named layers out."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cct.config import INPUT_LAYER
from cct.data.reading import Inputs, take
from cct.errors import InputError
from cct.labels import Codes
from cct.saving.storable import Storable
from cct.sources.backbone import Backbone
from cct.sources.views import TextView, View

Extract = Callable[[Inputs, Sequence[str], Callable[[int], None]], dict[str, Tensor]]
"""Takes the inputs, the layers, and a function to tell of progress in rows."""


class Source(Storable, kind="source"):
    _placed: Tensor

    def __init__(
        self, view: View, backbone: Backbone | None, batch_size: int, bfloat16: bool = False
    ) -> None:
        super().__init__()
        self.view = view
        self.backbone = backbone
        self.batch_size = batch_size
        self.is_lowered = bfloat16
        self.register_buffer("_placed", torch.empty(0), persistent=False)

    def forward(self, inputs: Any, layers: Sequence[str]) -> dict[str, Tensor]:
        if isinstance(inputs, str | os.PathLike):
            raise InputError("The model takes a batch. Put a single text or path in a list.")
        items = self.view.read(inputs)
        viewed = self.view(items).to(self._placed.device)
        deeper = [name for name in layers if name != INPUT_LAYER]
        found = {}
        if self.backbone is not None and deeper:
            with (
                torch.autocast(viewed.device.type, torch.bfloat16)
                if self.is_lowered
                else nullcontext()
            ):
                found = self.backbone(items, viewed, deeper)
        return {name: viewed if name == INPUT_LAYER else found[name] for name in layers}

    @torch.no_grad()
    def extract(
        self, inputs: Inputs, layers: Sequence[str], advance: Callable[[int], None]
    ) -> dict[str, Tensor]:
        """All of `layers` for all rows in one pass, holding one batch of raw input at a time."""
        batches = ((rows, self(take(inputs, rows), layers)) for rows in self.batches(inputs))
        return collect(batches, len(inputs), advance)

    def batches(self, inputs: Inputs) -> list[Codes]:
        order = np.arange(len(inputs))
        if isinstance(self.view, TextView):
            # Texts of like length need little padding.
            order = np.argsort([len(text) for text in inputs], kind="stable")
        return np.split(order, range(self.batch_size, len(order), self.batch_size))


def collect(
    batches: Iterable[tuple[Codes, dict[str, Tensor]]], total: int, advance: Callable[[int], None]
) -> dict[str, Tensor]:
    """Put each batch's layers at its rows."""
    features: dict[str, Tensor] = {}
    for rows, layers in batches:
        for name, batch in layers.items():
            if not batch.isfinite().all():
                raise InputError(
                    f"The source gives NaN or infinity at layer '{name}'. Check its weights, "
                    "or leave that layer out of `space.layer`."
                )
            if name not in features:
                features[name] = torch.empty((total, *batch.shape[1:]), dtype=batch.dtype)
            features[name][torch.from_numpy(rows)] = batch.cpu()
        advance(len(rows))
    return features
