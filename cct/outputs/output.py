"""The interface of a kind of output: how to read it, and how to compare two of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

FOR_TEXTS, FOR_IMAGES = "AutoModelForSequenceClassification", "AutoModelForImageClassification"


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """What a sweep in place assumes where its spec is silent."""

    rows: Mapping[str, int]
    """The most ordinary inputs in each split. Every trial runs the model on all of validation."""
    drift: float
    """The upper bound on `Output.divergence` from the original, on ordinary inputs."""
    steps: int
    """The number of steps that a trained edit takes."""


class Output:
    """Every tensor of outputs has the shape (rows, width), with the model's raw numbers."""

    description: str
    """What a model with this output is called in messages, with its article."""
    loaders: tuple[str, ...] = (FOR_TEXTS, FOR_IMAGES)
    """The Auto classes of transformers that open such a model."""

    takes_a_target = True
    """Whether a column of the data can give each input's one right output."""

    def describes(self, config: Any) -> bool:
        """Whether transformers reads the model in this way, if one of `loaders` opens it."""
        raise NotImplementedError

    def defaults(self, modality: str, width: int) -> Defaults:
        raise NotImplementedError

    def check_width(self, width: int) -> None:
        """Refuse a model that gives the wrong number of outputs for this kind."""

    def label_metric(self, *, has_labels: bool) -> str | None:
        """Name the metric that says how right the model is on ordinary inputs, if there is one."""
        return None

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Turn raw outputs into what the model's own library shows."""
        raise NotImplementedError

    def decide(self, outputs: Tensor) -> Tensor:
        """Return a whole number for each row. Two variants flip if their numbers differ."""
        raise NotImplementedError

    def predictions(self, outputs: Tensor, name: Callable[[int], str]) -> list[Any]:
        """Return each row's prediction as the user sees it. `name` names a column of outputs."""
        return list(map(name, self.decide(outputs).tolist()))

    def divergence(self, original: Tensor, edited: Tensor) -> Tensor:
        """Return how far each edited row has drifted from the original. It must be smooth."""
        raise NotImplementedError

    def compared(self, original: Tensor, groups: Tensor) -> Tensor:
        """Return, for each row, the columns on which it is compared with the rest of its group."""
        return torch.arange(original.shape[1], device=original.device).expand(len(original), -1)

    def coordinates(self, outputs: Tensor) -> Tensor:
        """Map outputs linearly to a space in which the distance between variants is Euclidean."""
        return outputs

    def stored(self, outputs: Tensor) -> Tensor:
        """Return the original's outputs in the form in which the store keeps them."""
        return outputs

    def shown(self, probabilities: Tensor) -> Sequence[int]:
        """Pick the columns of one row's probabilities that the page's examples show."""
        return [int(probabilities.argmax())]
