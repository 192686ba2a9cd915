"""The frozen feature extractor, which turns raw inputs into the features of named layers."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.core.labels import Codes
from cct.core.parameters import INPUT_LAYER
from cct.data.modalities.modality import Encoder, Inputs, take
from cct.nn.devices import full_precision
from cct.sources.backbone import ENCODED, JOIN, Backbone, Prepared, Tensors, parts_of
from cct.sources.read_ahead import prepared_ahead
from cct.storage.storable import Storable

Extract = Callable[[Inputs, Sequence[str], Callable[[int], None]], dict[str, Tensor]]
"""A function that extracts features, given inputs, layer names and a progress callback."""
Batch = tuple[Codes, Tensors]
"""The row indices of one batch, and its features by layer name."""


def _joined(backbone: Backbone, read: Callable[[list[str]], Tensors], layers: list[str]) -> Tensors:
    """Read the features of `layers`, concatenating the parts of names such as `layer3+layer4`."""
    if not any(JOIN in name for name in layers):
        return read(layers)
    known = backbone.named_layers()
    parts = {name: parts_of(name, known) for name in layers}
    found = read(list(set().union(*parts.values())))
    return {name: torch.cat([found[each] for each in names], 1) for name, names in parts.items()}


class Source(Storable, kind="source"):
    _device_marker: Tensor

    def __init__(
        self,
        view: Encoder,
        backbone: Backbone | None,
        batch_size: int,
        bfloat16: bool,
        dropped: list[str] | None = None,
    ) -> None:
        """`dropped` names the backbone's parameters that an exported model omits as unused."""
        super().__init__()
        for name in dropped or ():
            assert backbone is not None
            owner, _, attribute = name.rpartition(".")
            setattr(backbone.get_submodule(owner), attribute, nn.Parameter(torch.empty(0), False))
        self.encoder = view
        self.backbone = backbone
        self.batch_size = batch_size
        self.uses_bfloat16 = bfloat16
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    def _read(self, inputs: Any) -> tuple[Any, Tensor]:
        if isinstance(inputs, str | os.PathLike):
            raise InputError("The model takes a batch. Put a single text or path in a list.")
        if isinstance(inputs, Prepared):
            placed = Prepared(
                {n: each.to(self._device_marker.device) for n, each in inputs.items()}
            )
            return placed, placed[ENCODED]
        items = self.encoder.read(inputs)
        return items, self.encoder(items).to(self._device_marker.device)

    def preprocess(self, inputs: Any, layers: Sequence[str]) -> Tensors:
        """Turn raw inputs into the tensors that are needed to compute these layers."""
        items, encoded = self._read(inputs)
        tensors = {ENCODED: encoded} if INPUT_LAYER in layers else {}
        if self.backbone is not None and set(layers) != {INPUT_LAYER}:
            tensors |= self.backbone.preprocess(items, encoded)
        return tensors

    def traceable_layers(self, tensors: Tensors, layers: Sequence[str]) -> Tensors:
        found = {INPUT_LAYER: tensors[ENCODED]} if INPUT_LAYER in layers else {}
        deeper = [name for name in layers if name != INPUT_LAYER]
        if self.backbone is not None and deeper:
            found |= _joined(
                self.backbone, partial(self.backbone.traceable_layers, tensors), deeper
            )
        return found

    def forward(self, inputs: Any, layers: Sequence[str]) -> dict[str, Tensor]:
        items, encoded = self._read(inputs)
        deeper = [name for name in layers if name != INPUT_LAYER]
        found = {}
        if self.backbone is not None and deeper:
            with (
                torch.autocast(encoded.device.type, torch.bfloat16)
                if self.uses_bfloat16
                else nullcontext()
            ):
                read = partial(self._layers_of, self.backbone, items, encoded)
                found = _joined(self.backbone, read, deeper)
        for name, features in found.items():
            if not self.training and not features.isfinite().all():
                raise InputError(
                    f"The source gives NaN or infinity at layer '{name}'. Check its weights and "
                    "the input, or in a spec leave that layer out of `space.layer`."
                )
        return {name: encoded if name == INPUT_LAYER else found[name] for name in layers}

    def _layers_of(
        self, backbone: Backbone, items: Any, encoded: Tensor, layers: list[str]
    ) -> dict[str, Tensor]:
        if self.batch_size > 1 or self.training:
            return backbone(items, encoded, layers)
        # Run rows singly, because a row's features may depend on the rest of its batch.
        rows = [backbone(items[n : n + 1], encoded[n : n + 1], layers) for n in range(len(encoded))]
        return {name: torch.cat([row[name] for row in rows]) for name in layers}

    @torch.no_grad()
    def extract(
        self, inputs: Inputs, layers: Sequence[str], advance: Callable[[int], None]
    ) -> dict[str, Tensor]:
        """Extract the features of all rows at these layers, reading the inputs batch by batch."""
        order = self.batches(inputs)
        raw: Iterable[Any] = (take(inputs, rows) for rows in order)
        if self.backbone and self.backbone.prepares_rows_alone and self.batch_size > 1:
            raw = prepared_ahead(partial(self._prepared, self.backbone), raw)
        batches = ((rows, self(batch, layers)) for rows, batch in zip(order, raw, strict=True))
        with full_precision(self._device_marker.device):
            return collect(batches, len(inputs), advance)

    def _prepared(self, backbone: Backbone, inputs: Any) -> Tensors:
        items = self.encoder.read(inputs)
        encoded = self.encoder(items)
        return {ENCODED: encoded, **backbone.preprocess(items, encoded)}

    def batches(self, inputs: Inputs) -> list[Codes]:
        order = self.encoder.order(inputs)
        return np.split(order, range(self.batch_size, len(order), self.batch_size))


def collect(
    batches: Iterable[Batch], total: int, advance: Callable[[int], None]
) -> dict[str, Tensor]:
    """Assemble batches of features into one tensor for each layer, in the rows' original order."""
    features: dict[str, Tensor] = {}
    for rows, layers in batches:
        for name, batch in layers.items():
            if name not in features:
                features[name] = torch.empty((total, *batch.shape[1:]), dtype=batch.dtype)
            features[name][torch.from_numpy(rows)] = batch.cpu()
        advance(len(rows))
    return features
