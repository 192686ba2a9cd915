"""The output of a multi-label classifier, which gives each label a probability of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from cct.outputs.classes import Classes, head_kind
from cct.outputs.output import Leaning, Output

SHOWN = 3
"""An example in the report shows this many of the likeliest labels, which fit on one line."""

LABEL_SEPARATOR = "|"
"""This joins a row's several labels, because a CSV cell cannot hold a list."""


class SeveralLabels(Classes):
    description = "a multi-label classifier"
    flip_meaning = "a label comes or goes"
    takes_a_target = False

    def describes(self, config: Any) -> bool:
        return head_kind(config) == "labels"

    def label_metric(self, *, has_labels: bool) -> str | None:
        return None

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def decide(self, outputs: Tensor) -> Tensor:
        """Hash the set of labels whose probability is above a half. Their number is unlimited."""
        keys = torch.randint(2**62, outputs.shape[1:], generator=torch.Generator().manual_seed(0))
        return ((outputs > 0) * keys.to(outputs.device)).sum(1)

    def predictions(self, outputs: Tensor, name: Callable[[int], str]) -> list[Any]:
        return [list(map(name, row.nonzero()[:, 0].tolist())) for row in outputs > 0]

    def columns(self, outputs: Tensor, name: Callable[[int], str]) -> dict[str, Any]:
        joined = [LABEL_SEPARATOR.join(labels) for labels in self.predictions(outputs, name)]
        return super().columns(outputs, name) | {"prediction": joined}

    def divergence(self, original: Tensor, edited: Tensor) -> Tensor:
        """Sum each label's KL divergence, so that a bound on the sum holds for every label."""
        before, after = (logsigmoid(torch.stack([each, -each])) for each in (original, edited))
        return (before.exp() * (before - after)).sum((0, 2))

    def coordinates(self, outputs: Tensor) -> Tensor:
        """Scale the logits, so that a row's length is the log-odds of a typical label."""
        return outputs / outputs.shape[1] ** 0.5

    def stored(self, outputs: Tensor) -> Tensor:
        return outputs

    def shown(self, probabilities: Tensor) -> Sequence[int]:
        return sorted(probabilities.argsort(descending=True)[:SHOWN].tolist())

    def leaning(self, deviations: Tensor, name: Callable[[int], str]) -> Leaning:
        return Output.leaning(self, deviations, name)
