"""The interface for interpreting a model's outputs, and comparing them before and after an edit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

FOR_TEXTS, FOR_IMAGES = "AutoModelForSequenceClassification", "AutoModelForImageClassification"
WITHOUT_A_HEAD = "AutoModel"
PROBABILITIES = "probabilities"


@dataclass(frozen=True, kw_only=True)
class Defaults:
    """The default settings of a sweep that edits the weights, used where the spec gives none."""

    rows: Mapping[str, int]
    """The row limit for each split of the user's data. Each trial runs on all validation rows."""
    drift: float
    """The limit on how far an edit may move the outputs on the user's data, as a divergence."""
    steps: int
    """The number of optimiser steps for an edit that is trained by gradient descent."""


class Leaning(NamedTuple):
    """One number that says how a word moves a model's output, compared with the other words."""

    title: str
    measure: Callable[[Tensor], Tensor]
    """Maps outputs, minus their mean over a text's variants, to one number a row."""


class Output:
    """Interprets one kind of model output, such as class logits or next-token logits.

    Its methods take the model's raw outputs as tensors of shape (rows, outputs per row).
    """

    description: str
    """What a model with this output is called in messages, with its article."""
    loaders: tuple[str, ...] = (FOR_TEXTS, FOR_IMAGES)
    """The Auto classes of transformers that open such a model."""

    served_name = PROBABILITIES
    """What `probabilities` returns, as an exported ONNX graph names it."""
    drift_meaning = "KL divergence"
    """What `divergence` measures, for messages."""
    caveat = ""
    """What the user gives up by editing such a model, which the report and the export state."""
    further_metrics: tuple[str, ...] = ()
    """The metrics that apply only to this kind of output."""
    unit = 1.0
    """The distance between outputs that training weighs like one unit of log-odds."""
    spread_meaning = "the log-odds"
    """What a difference between two outputs is measured in, for messages."""
    flip_meaning = "the prediction changes"
    """What it means that `decide` differs between two variants, for messages."""
    notable_units = 0.05
    """A spread between variants of this many `unit`s is enough to matter.

    In log-odds, two variants are then some 0.1 apart on average, which moves a probability by up
    to 2.5 points. Inputs near a decision's boundary usually move several times as far.
    """
    level_weight = 0.05
    """The weight of the training penalty that holds the mean output over an input's variants.

    Without it, the variants' outputs could be made to agree by saturating them all.
    """
    takes_a_target = True
    """Whether a column of the data can give each input's one right output."""

    def describes(self, config: Any) -> bool:
        """Tell whether a model with this transformers config has this kind of output.

        The caller must check that one of the Auto classes in `loaders` opens the model.
        """
        raise NotImplementedError

    def defaults(self, modality: str, width: int) -> Defaults:
        raise NotImplementedError

    def label_metric(self, *, has_labels: bool) -> str | None:
        """Name the metric of the model's quality on the user's data, such as accuracy, if any."""
        return None

    def calibrated(self, typical: Callable[[], Tensor]) -> "Output":
        """Return a copy that knows what the model's outputs are usually like, if it needs to.

        `typical` returns the unedited model's outputs on ordinary training inputs.
        """
        return self

    def comparable(self, outputs: Tensor) -> Tensor:
        """Convert the model's outputs to the form in which they are compared and trained."""
        return outputs

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Turn raw outputs into probabilities, as the model's own library would."""
        raise NotImplementedError

    def decide(self, outputs: Tensor) -> Tensor:
        """Return each row's discrete prediction, such as a class index.

        Two versions of an input, such as a text with a word swapped, count as a flip if their
        predictions differ. A prediction may also be a percentile from 0 to 1, and then the
        difference is the chance of a flip.
        """
        raise NotImplementedError

    def predictions(self, outputs: Tensor, name: Callable[[int], str]) -> list[Any]:
        """Return each row's prediction as the user sees it. `name` names a column of outputs."""
        return list(map(name, self.decide(outputs).tolist()))

    def columns(self, outputs: Tensor, name: Callable[[int], str]) -> dict[str, Any]:
        """Return the columns that `cct apply` writes for these outputs."""
        return {"prediction": self.predictions(outputs, name)}

    def agreement(self, original: Tensor, edited: Tensor) -> Tensor:
        """Return whether two models agree on each row, or how closely, as a number up to 1."""
        return self.decide(original) == self.decide(edited)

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

    def example(
        self, outputs: Tensor, name: Callable[[int], str], contrast: Sequence[int]
    ) -> list[list[dict[str, Any]]]:
        """Describe the outputs on two variants for the report, as a list of figures for each."""
        return [
            [{"name": name(n), "probability": float(row[n])} for n in contrast or self.shown(row)]
            for row in self.probabilities(outputs)
        ]

    def leaning(self, deviations: Tensor, name: Callable[[int], str]) -> Leaning:
        """Choose the one number by which the report shows each word's effect.

        `deviations` has the unedited model's outputs, minus their mean over each text's variants.
        """
        column = int(deviations.square().sum(0).argmax())
        return Leaning(f"Log-odds of {name(column)}", lambda rows: rows[:, column])
