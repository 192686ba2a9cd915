"""The interface for interpreting a model's outputs, and comparing them before and after an edit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

FOR_TEXTS, FOR_IMAGES = "AutoModelForSequenceClassification", "AutoModelForImageClassification"


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The default settings of a sweep that edits the weights, used where the spec gives none."""

    rows: Mapping[str, int]
    """The row limit for each split of the user's data. Each trial runs on all validation rows."""
    drift: float
    """The limit on how far an edit may move the outputs on the user's data, as a divergence."""
    steps: int
    """The number of optimiser steps for an edit that is trained by gradient descent."""


class Output:
    """Interprets one kind of model output, such as class logits or next-token logits.

    Its methods take the model's raw outputs as tensors of shape (rows, outputs per row).
    """

    description: str
    """What a model with this output is called in messages, with its article."""
    loaders: tuple[str, ...] = (FOR_TEXTS, FOR_IMAGES)
    """The Auto classes of transformers that open such a model."""

    takes_a_target = True
    """Whether a column of the data can give each input's one right output."""

    def describes(self, config: Any) -> bool:
        """Tell whether a model with this transformers config has this kind of output.

        The caller must check that one of the Auto classes in `loaders` opens the model.
        """
        raise NotImplementedError

    def defaults(self, modality: str, width: int) -> Defaults:
        raise NotImplementedError

    def check_width(self, width: int) -> None:
        """Refuse a model that gives the wrong number of outputs for this kind."""

    def label_metric(self, *, has_labels: bool) -> str | None:
        """Name the metric of the model's quality on the user's data, such as accuracy, if any."""
        return None

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Turn raw outputs into probabilities, as the model's own library would."""
        raise NotImplementedError

    def decide(self, outputs: Tensor) -> Tensor:
        """Return each row's discrete prediction, such as a class index.

        Two versions of an input, such as a text with a word swapped, count as a flip if their
        predictions differ.
        """
        raise NotImplementedError

    def predictions(self, outputs: Tensor, name: Callable[[int], str]) -> list[Any]:
        """Return each row's prediction as the user sees it. `name` names a column of outputs."""
        return list(map(name, self.decide(outputs).tolist()))

    def divergence(self, original: Tensor, edited: Tensor) -> Tensor:
        """Return how far each edited row has drifted from the original. It must be smooth."""
        raise NotImplementedError

    def compared(self, original: Tensor, groups: Tensor) -> Tensor:
        """Return, for each row, the indices of the outputs on which to compare it with its group.

        A group holds versions of one input that differ only in one concept, such as gender.
        """
        return torch.arange(original.shape[1], device=original.device).expand(len(original), -1)

    def coordinates(self, outputs: Tensor) -> Tensor:
        """Map outputs linearly to a space in which Euclidean distance measures their difference."""
        return outputs

    def stored(self, outputs: Tensor) -> Tensor:
        """Convert the unedited model's outputs to the form in which they are cached."""
        return outputs

    def shown(self, probabilities: Tensor) -> Sequence[int]:
        """Pick which of one row's probabilities are shown in the HTML report's examples."""
        return [int(probabilities.argmax())]
