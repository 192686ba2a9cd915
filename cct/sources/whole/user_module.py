"""Wraps a user's own classifier, which a spec names as `python:FILE:FUNCTION`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.data.modalities.images import square_pixels
from cct.nn.devices import making_tensors_for
from cct.nn.standardiser import as_float
from cct.outputs import OUTPUTS
from cct.sources.backbone import ENCODED, SQUARES, Tensors, first_tensor
from cct.sources.whole.network import Network
from cct.storage.foreign import Foreign


class UserNetwork(Network, kind="user_network"):
    """A user's module that maps texts, images scaled to 0..1, or vectors to logits."""

    library = "python"

    def __init__(
        self, foreign: Foreign, takes_text: bool, image_size: int | None, outputs: int = 0
    ) -> None:
        """Class names come from the module's attribute `classes`, or else are numbered from 0."""
        super().__init__()
        self.model: Foreign = foreign
        self.classes = list(map(str, getattr(foreign.module, "classes", range(outputs))))
        self.takes_text, self.image_size = takes_text, image_size
        if outputs == 1:
            self.output, self.classes = OUTPUTS["score"], []

    @torch.no_grad()
    def with_outputs_counted(self, items: Sequence[Any]) -> "UserNetwork":
        outputs = self.answer(items).shape[1]
        return UserNetwork(self.model, self.takes_text, self.image_size, outputs).freeze()

    def encode(self, items: Sequence[Any]) -> Tensors:
        if self.takes_text:
            encoded = [torch.tensor(list(text.encode()), dtype=torch.int16) for text in items]
            return {"bytes": nn.utils.rnn.pad_sequence(encoded, True, -1)}
        if self.image_size is not None:
            return {SQUARES: square_pixels(list(items), self.image_size)}
        return {ENCODED: torch.tensor(np.stack(items), dtype=torch.float32)}

    def run(self, inputs: Tensors, positions: Tensor | None) -> Tensor:
        if self.takes_text:
            given: Any = [bytes(row[row >= 0].tolist()).decode() for row in inputs["bytes"]]
        else:
            given = as_float(inputs[ENCODED if self.image_size is None else SQUARES]).to(self.dtype)
        rows = next(iter(inputs.values())).shape[0]
        with making_tensors_for(self.model) if self.takes_text else nullcontext():
            logits = first_tensor(self.model(given))
        if logits is None or logits.ndim > 2 or logits.shape[0] != rows:
            raise InputError(
                "source: the module does not return logits of shape (rows, classes), so it has no "
                "head to keep. Return them, or remove `space.transfer` to train a new head."
            )
        return logits.reshape(rows, -1)
