"""Loads a user's own torch module, which a spec names as `python:FILE:FUNCTION`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.data.modalities.images import square_pixels
from cct.nn.devices import making_tensors_for
from cct.nn.standardiser import as_float
from cct.sources.backbone import ENCODED, SQUARES, Backbone, Tensors
from cct.sources.vision import read_weights
from cct.storage.foreign import Foreign
from cct.storage.storable import load_state
from cct.storage.user_code import errors_as_input, open_reference


class UserBackbone(Backbone, kind="user_module"):
    """Extracts features with a user's module, from texts, images scaled to 0..1, or vectors."""

    def __init__(
        self, foreign: Foreign, takes_text: bool, image_size: int | None, pooling: str
    ) -> None:
        super().__init__()
        self.foreign = foreign
        self.takes_text = takes_text
        self.image_size = image_size
        self.pooling = pooling

    @classmethod
    def load(
        cls,
        reference: str,
        weights: Path | None,
        image_size: int | None,
        pooling: str,
        *,
        takes_text: bool,
    ) -> "UserBackbone":
        file, function = open_reference(reference, "source")
        with (
            errors_as_input(f"source: {function}() in {file.path}"),
            torch.random.fork_rng(devices=[]),
        ):
            torch.default_generator.manual_seed(0)
            module = file.call(function)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"source: {function}() returned a {type(module).__name__}. Return a "
                "torch.nn.Module."
            )
        if weights is not None:
            load_state(module, read_weights(weights))
        with errors_as_input(
            f"source: rebuilt away from its own folder, as an exported model is, {file.path}"
        ):
            foreign = Foreign.capture(module, file.code(), function)
        return cls(foreign, takes_text, image_size, pooling)

    def network(self) -> nn.Module:
        return self.foreign.module

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        if self.takes_text:
            raise InputError("The source is a module that reads texts, and not tensors.")
        if self.image_size is None:
            return {ENCODED: encoded}
        return {SQUARES: square_pixels(items, self.image_size).to(encoded.device)}

    def call(self, tensors: Tensors) -> Any:
        return self.foreign(as_float(tensors[ENCODED if self.image_size is None else SQUARES]))

    def run(self, items: Any, encoded: Tensor) -> tuple[Callable[[], Any], Tensor | None]:
        if self.takes_text:
            return partial(self._read_texts, items), None
        return super().run(items, encoded)

    def _read_texts(self, texts: list[str]) -> Any:
        with making_tensors_for(self.foreign):
            return self.foreign(texts)
