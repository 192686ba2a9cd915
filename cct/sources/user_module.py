"""A user's own module, named as `python:FILE:FUNCTION`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cct.errors import InputError
from cct.saving.foreign import Foreign
from cct.saving.user_code import blaming, open_reference
from cct.scaling import as_float
from cct.sources.backbone import Backbone
from cct.sources.views import square_pixels
from cct.sources.vision import read_weights


class UserBackbone(Backbone, kind="user_module"):
    """The module gets a list of texts, images scaled from 0 to 1, or the encoded rows."""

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
        with blaming(f"source: {function}() in {file.path}"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            module = file.call(function)
        if not isinstance(module, nn.Module):
            raise InputError(
                f"source: {function}() returned a {type(module).__name__}. Return a "
                "torch.nn.Module."
            )
        if weights is not None:
            module.load_state_dict(read_weights(weights))
        with blaming(
            f"source: rebuilt away from its own folder, as an exported model is, {file.path}"
        ):
            foreign = Foreign.capture(module, file.code(), function)
        return cls(foreign, takes_text, image_size, pooling)

    def network(self) -> nn.Module:
        return self.foreign.module

    def run(self, items: Any, viewed: Tensor) -> tuple[Callable[[], Any], None]:
        if self.image_size is not None:
            viewed = square_pixels(items, self.image_size).to(viewed.device)
        return lambda: self.foreign(items if self.takes_text else as_float(viewed)), None
