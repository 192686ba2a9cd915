"""How a head is trained on each kind of target, and how its outputs become predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from cct.core.labels import Labels, Schema, Value, contingency

Predicted = NDArray[Any]
"""Predictions hold one class index, or one number, for each row."""
COLLAPSED_SHARE = 0.98
"""A classifier has collapsed if it gives one label to this share of every class.

The share is below 1 so that a few stray predictions do not hide a constant model.
"""
COLLAPSED_SPREAD = 0.02
"""A regressor has collapsed if its predictions' standard deviation is below this share of the
target's. Such a model explains at most 4% of the target's variance.
"""


def class_columns(classes: Sequence[Value], probabilities: Tensor) -> dict[str, Any]:
    """Returns a table's columns for the most likely class and for each class's probability."""
    values = probabilities.numpy()
    columns = {"prediction": np.array(classes)[values.argmax(1)]}
    return columns | {f"probability/{label}": values[:, n] for n, label in enumerate(classes)}


class Target:
    """Defines the loss, the predictions and the default metrics for one kind of target."""

    headline: str
    """Names the metric that a sweep's printed result shows first."""
    objective: str
    """Names the metric that a sweep maximises if the spec names none."""
    output_name: str
    """Names what an exported model outputs, as in its ONNX graph."""
    has_head = True
    """Is false if the model predicts nothing and outputs its edited features."""
    has_classes = False
    is_numeric = False
    watched_figure = ""
    """Names the entry under which `watched_score` is logged after each epoch."""

    def outputs(self, schema: Schema) -> int:
        """Returns the number of outputs that a head needs."""
        return 1

    def truth(self, labels: Labels, schema: Schema) -> Tensor:
        """Returns the labels in the form that `loss` takes."""
        return torch.from_numpy(labels.target)

    def known(self, labels: Labels) -> Predicted:
        """Returns the predictions that a perfect model would make."""
        return labels.target

    def loss(self, outputs: Tensor, truth: Tensor, class_weights: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def watched_score(self, outputs: Tensor, truth: Tensor) -> float:
        """Returns the validation score that early stopping compares. Higher is better."""
        raise NotImplementedError

    def decide(self, outputs: Tensor) -> Predicted:
        return outputs.argmax(1).cpu().numpy()

    def probabilities(self, outputs: Tensor) -> NDArray[np.float64] | None:
        return outputs.detach().cpu().double().softmax(1).numpy() if self.has_classes else None

    def served(self, outputs: Tensor) -> Tensor:
        """Turns raw outputs into the probabilities, numbers or features that users get."""
        return outputs

    def named(self, predicted: Predicted, schema: Schema) -> list[Value]:
        """Returns predictions as the user's class labels, or as plain numbers."""
        return list(predicted.tolist())

    def columns(self, outputs: Tensor, schema: Schema) -> dict[str, Any]:
        """Returns the prediction columns that `cct apply` writes for a model's raw outputs."""
        return {}

    def is_collapsed(self, predicted: Predicted, labels: Labels, schema: Schema) -> bool:
        """Tells whether the model predicts nearly the same value for every row."""
        return False

    def outcomes(self, outputs: Tensor, softness: float) -> Tensor:
        """Returns differentiable predictions, whose group means give the fairness gaps.

        For classes, `softness` is the temperature of the softmax.
        """
        raise NotImplementedError

    def regret(self, shifted: Tensor, outputs: Tensor, softness: float) -> Tensor:
        """Returns each row's expected loss under `shifted`, if `outputs` are calibrated."""
        raise NotImplementedError


class Classes(Target):
    headline, objective = "accuracy", "group_balanced_accuracy"
    watched_figure = "validation_balanced_accuracy"
    output_name = "probabilities"
    has_classes = True

    def served(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def named(self, predicted: Predicted, schema: Schema) -> list[Value]:
        return [schema.classes[code] for code in predicted]

    def columns(self, outputs: Tensor, schema: Schema) -> dict[str, Any]:
        return class_columns(schema.classes, self.served(outputs))

    def outputs(self, schema: Schema) -> int:
        return len(schema.classes)

    def loss(self, outputs: Tensor, truth: Tensor, class_weights: Tensor | None = None) -> Tensor:
        return cross_entropy(outputs, truth, class_weights)

    def watched_score(self, outputs: Tensor, truth: Tensor) -> float:
        weights = 1 / truth.bincount()[truth]
        return (((outputs.argmax(1) == truth).float() * weights).sum() / weights.sum()).item()

    def is_collapsed(self, predicted: Predicted, labels: Labels, schema: Schema) -> bool:
        count = len(schema.classes)
        confusion = contingency(labels.target, predicted, count, count)
        present = confusion[confusion.sum(1) > 0]
        shares = present / present.sum(1, keepdims=True)
        return bool((shares.min(0) >= COLLAPSED_SHARE).any())

    def outcomes(self, outputs: Tensor, softness: float) -> Tensor:
        # With few classes, torch's softmax is much faster along the first axis than the last.
        return (outputs.T.contiguous() / softness).softmax(0).T

    def regret(self, shifted: Tensor, outputs: Tensor, softness: float) -> Tensor:
        chances = outputs.T.contiguous().softmax(0).T
        return -(self.outcomes(shifted, softness) * chances).sum(1)


class Number(Target):
    """A regression target. Heads learn it standardised, and are rescaled to its unit afterwards."""

    headline, objective = "r2", "group_balanced_r2"
    watched_figure = "validation_r2"
    output_name = "prediction"
    is_numeric = True

    def served(self, outputs: Tensor) -> Tensor:
        return outputs[:, 0]

    def columns(self, outputs: Tensor, schema: Schema) -> dict[str, Any]:
        return {"prediction": self.served(outputs).numpy()}

    def truth(self, labels: Labels, schema: Schema) -> Tensor:
        return torch.from_numpy((labels.numbers - schema.mean) / schema.spread).float()

    def known(self, labels: Labels) -> Predicted:
        return labels.numbers

    def loss(self, outputs: Tensor, truth: Tensor, class_weights: Tensor | None = None) -> Tensor:
        return mse_loss(outputs[:, 0], truth)

    def watched_score(self, outputs: Tensor, truth: Tensor) -> float:
        return 1 - self.loss(outputs, truth).item()

    def decide(self, outputs: Tensor) -> Predicted:
        return outputs[:, 0].cpu().double().numpy()

    def is_collapsed(self, predicted: Predicted, labels: Labels, schema: Schema) -> bool:
        return bool(np.std(predicted) < COLLAPSED_SPREAD * schema.spread)

    def outcomes(self, outputs: Tensor, softness: float) -> Tensor:
        return outputs

    def regret(self, shifted: Tensor, outputs: Tensor, softness: float) -> Tensor:
        return (shifted - outputs)[:, 0].square()


class NoTarget(Target):
    """Stands in for the target in a sweep that only erases concepts and trains no head.

    All rows count as one class, so a concept's values alone form the groups.
    """

    headline = objective = "neighbours_kept"
    output_name = "features"
    has_head = False
