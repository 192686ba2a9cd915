"""Lets a scan run any function from a list of texts or images to logits."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cct.core.errors import InputError
from cct.outputs import OUTPUTS
from cct.sources.whole.network import Network

LEAST_PROBABILITY = 1e-6
"""Probabilities are raised to this before their logarithm is taken, as some are exactly zero."""


class FunctionNetwork(Network):
    """A user's function. It has no weights that cct could store or edit."""

    library = "python"
    function: Callable[[list[Any]], Any]
    gives_probabilities = False

    @classmethod
    def of(cls, function: Callable[[list[Any]], Any], classes: Sequence[Any]) -> "FunctionNetwork":
        network = cls()
        # A module must not become a part of this one, which would move it to another device.
        network.function, network.classes = partial(function), list(map(str, classes))
        return network

    def with_outputs_counted(self, items: Sequence[Any]) -> "FunctionNetwork":
        """Find out on a few inputs whether it gives logits, probabilities or a score."""
        outputs = self.answer(items)
        self.classes = self.classes or list(map(str, range(outputs.shape[1])))
        if outputs.shape[1] == 1:
            self.output, self.classes = OUTPUTS["score"], []
        else:
            sums_to_one = bool(((outputs.sum(1) - 1).abs() < 1e-3).all())
            self.gives_probabilities = sums_to_one and bool((outputs >= 0).all())
        return self

    def answer(self, items: Sequence[Any]) -> Tensor:
        given = self.function(list(items))
        outputs = given.detach() if isinstance(given, Tensor) else torch.tensor(np.asarray(given))
        if outputs.ndim not in (1, 2) or len(outputs) != len(items):
            raise InputError(
                f"The model returns the shape {tuple(outputs.shape)} for {len(items)} inputs. "
                "Return logits or probabilities of shape (rows, classes), or one score a row."
            )
        outputs = outputs.float().reshape(len(items), -1)
        return outputs.clamp_min(LEAST_PROBABILITY).log() if self.gives_probabilities else outputs
