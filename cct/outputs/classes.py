"""The output of a classifier that gives each input one of several classes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from cct.nn.groups import group_means
from cct.outputs.output import Defaults, Leaning, Output
from cct.targets.kinds import class_columns

COMPARED = 10
"""Outputs are compared on only this many of the likeliest classes. Others are seldom predicted."""
FEW_CLASSES_DRIFT, MANY_CLASSES_DRIFT = 0.01, 0.05
"""The default limits on the KL divergence between the original and the edited model's outputs.

Each costs up to two points of accuracy. With many classes, the same cost has a larger divergence.
"""
TEXT_ROWS = {"train": 2000, "validation": 300, "test": 1000}
IMAGE_ROWS = {"train": 400, "validation": 100, "test": 300}
"""The default limits on rows in each split.

An image costs several times as much as a text, so fewer are used to keep a CPU sweep to minutes.
"""
TEXT_STEPS, IMAGE_STEPS = 60, 110
"""The default training steps for an edit, which take about a minute on one core.

An image model's reaction falls more slowly, so it gets more.
"""


def image_or_text_defaults(modality: str, drift: float) -> Defaults:
    """Return the default split sizes and training steps for editing an image or text model.

    `drift` is the default limit on how far the edited model's outputs may move from the original's.
    """
    if modality == "images":
        return Defaults(rows=IMAGE_ROWS, drift=drift, steps=IMAGE_STEPS)
    return Defaults(rows=TEXT_ROWS, drift=drift, steps=TEXT_STEPS)


def log_odds(logits: Tensor) -> Tensor:
    """Centre and scale logits, so that a row's L2 norm is the RMS log-odds over pairs of classes.

    A single column is already a score, and is returned unchanged.
    """
    width = logits.shape[1]
    if width == 1:
        return logits
    return (logits - logits.mean(1, keepdim=True)) * math.sqrt(2 / (width - 1))


def head_kind(config: Any) -> str:
    """Tell the type of a transformers classification head from its config.

    It is `classes` for single-label, `labels` for multi-label, or `score` for regression.
    """
    if config.problem_type == "regression" or config.num_labels == 1:
        return "score"
    is_sigmoid = getattr(config, "function_to_apply", None) == "sigmoid"
    is_multi_label = is_sigmoid or config.problem_type == "multi_label_classification"
    return "labels" if is_multi_label else "classes"


class Classes(Output):
    description = "a text or image classifier that gives each input one class"

    def describes(self, config: Any) -> bool:
        return head_kind(config) == "classes"

    def defaults(self, modality: str, width: int) -> Defaults:
        drift = FEW_CLASSES_DRIFT if width <= COMPARED else MANY_CLASSES_DRIFT
        return image_or_text_defaults(modality, drift)

    def label_metric(self, *, has_labels: bool) -> str | None:
        return "accuracy" if has_labels else None

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(1)

    def decide(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(1)

    def columns(self, outputs: Tensor, name: Callable[[int], str]) -> dict[str, Any]:
        names = list(map(name, range(outputs.shape[1])))
        return class_columns(names, self.probabilities(outputs))

    def divergence(self, original: Tensor, edited: Tensor) -> Tensor:
        """Return KL(original ‖ edited) for each row."""
        before = original.log_softmax(1)
        return (before.exp() * (before - edited.log_softmax(1))).sum(1)

    def compared(self, original: Tensor, groups: Tensor) -> Tensor:
        if original.shape[1] <= COMPARED:
            return super().compared(original, groups)
        return group_means(self.probabilities(original), groups).topk(COMPARED).indices

    def coordinates(self, outputs: Tensor) -> Tensor:
        return log_odds(outputs)

    def stored(self, outputs: Tensor) -> Tensor:
        return outputs - outputs.amax(1, keepdim=True)

    def shown(self, probabilities: Tensor) -> Sequence[int]:
        return [1] if len(probabilities) == 2 else super().shown(probabilities)

    def leaning(self, deviations: Tensor, name: Callable[[int], str]) -> Leaning:
        if deviations.shape[1] == 2:
            return Leaning(f"Log-odds of {name(1)}", lambda rows: rows[:, 1] - rows[:, 0])
        title, measure = super().leaning(deviations - deviations.mean(1, keepdim=True), name)
        return Leaning(title, lambda rows: measure(rows - rows.mean(1, keepdim=True)))
