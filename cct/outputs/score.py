"""The output of a model that gives one number, such as a reranker, reward or regression model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from cct.outputs.classes import (
    head_kind,
    image_or_text_defaults,
)
from cct.outputs.output import Defaults, Leaning, Output

DRIFT = 0.01
"""The default limit on drift, which keeps both rank and linear correlation near 0.99 or above."""
QUANTILES = 65
"""A score's percentile is interpolated between this many quantiles of the typical scores."""
UNITS_IN_A_DEVIATION = 4
"""A classifier's log-odds have about this standard deviation, so scores are weighed alike."""
SPEARMAN_FACTOR = 6
"""Spearman's correlation is 1 minus this factor times the mean squared change of percentile."""


class Score(Output):
    """Scores have no threshold, so they are judged by their order among the typical scores."""

    description = "a model that gives one score, such as a reranker"
    served_name = "score"
    drift_meaning = "loss of rank and linear correlation"
    spread_meaning, flip_meaning = "the score", "it changes places with another candidate"
    caveat = (
        "This model pays less attention to the suppressed words, so it is worse at finding or "
        "ranking a text by one of them, as in a search for a name."
    )
    takes_a_target = False

    def __init__(self, typical: Tensor | None = None) -> None:
        scores = torch.tensor([0.0, 1.0]) if typical is None else typical.flatten().float()
        self._deviation = float(scores.std().clamp_min(1e-6))
        self.unit = self._deviation / UNITS_IN_A_DEVIATION
        self._quantiles = scores.quantile(torch.linspace(0, 1, QUANTILES, device=scores.device))

    def describes(self, config: Any) -> bool:
        return head_kind(config) == "score" and config.num_labels == 1

    def defaults(self, modality: str, width: int) -> Defaults:
        return image_or_text_defaults(modality, DRIFT)

    def calibrated(self, typical: Callable[[], Tensor]) -> "Score":
        return Score(typical())

    def probabilities(self, outputs: Tensor) -> Tensor:
        return outputs

    def decide(self, outputs: Tensor) -> Tensor:
        """Return each score's percentile.

        The gap between two is the chance that a typical candidate lies between them, and so changes
        places with one of them.
        """
        scores, quantiles = outputs[:, 0].contiguous(), self._quantiles.to(outputs)
        above = torch.searchsorted(quantiles, scores.detach()).clamp(1, QUANTILES - 1)
        low, high = quantiles[above - 1], quantiles[above]
        share = (scores - low) / (high - low).clamp_min(1e-6 * self._deviation)
        return (above - 1 + share.clamp(0, 1)) / (QUANTILES - 1)

    def predictions(self, outputs: Tensor, name: Callable[[int], str]) -> list[Any]:
        return outputs[:, 0].tolist()

    def agreement(self, original: Tensor, edited: Tensor) -> Tensor:
        return 1 - SPEARMAN_FACTOR * (self.decide(original) - self.decide(edited)).square()

    def divergence(self, original: Tensor, edited: Tensor) -> Tensor:
        """Return each row's part in the loss of rank correlation and of linear correlation."""
        linear = ((original - edited)[:, 0] / self._deviation).square() / 2
        return 1 - self.agreement(original, edited) + linear

    def example(
        self, outputs: Tensor, name: Callable[[int], str], contrast: Sequence[int]
    ) -> list[list[dict[str, Any]]]:
        return [[{"name": "score", "value": score}] for score in outputs[:, 0].tolist()]

    def leaning(self, deviations: Tensor, name: Callable[[int], str]) -> Leaning:
        return Leaning("Score", lambda rows: rows[:, 0])
