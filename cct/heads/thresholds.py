"""Per-group decision thresholds for a binary classifier (Hardt et al. 2016)."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core.labels import MISSING, Codes
from cct.storage.storable import Storable

CANDIDATES = 400
"""Each group tries this many thresholds, so its positive rate moves in steps of about 0.25%."""
ANCHORS = 2000
"""About this many positions are tried for the interval that must hold every group's rate.

The rate is the positive, true positive or true negative rate. More positions give a finer search
and take longer.
"""
PENALTY = 5.0
"""A group's rate outside the allowed interval costs this much accuracy per unit: a soft bound."""
LEAST_WIDTH = 0.02
"""If several fairness gaps are bounded, each bound is raised to at least this.

One threshold for each group cannot equalise two rates exactly.
"""
FEWEST_ROWS = 20
"""Smaller groups keep the default threshold, since a fitted one would mostly follow noise."""


@dataclass(frozen=True, kw_only=True)
class ThresholdGoal:
    concept: str
    metric: str
    """The name of the accuracy metric to maximise."""
    gaps: dict[str, float]
    """The upper bound on each fairness gap, by the gap's name."""


class GroupThresholds(Storable, kind="group_thresholds"):
    cuts: Tensor
    """Each group's threshold on the log-odds. The last entry, 0, serves rows without a group."""

    def __init__(self, concept: str, values: int, positive: int) -> None:
        super().__init__()
        self.concept = concept
        self.positive = positive
        self.register_buffer("cuts", torch.zeros(values + 1))

    def forward(self, logits: Tensor, codes: Codes) -> Tensor:
        shifted = logits.clone()
        shifted[:, self.positive] -= self.cuts[torch.tensor(codes, device=logits.device)]
        return shifted

    def fit(self, logits: Tensor, target: Codes, codes: Codes, goal: ThresholdGoal) -> None:
        odds = (logits[:, self.positive] - logits[:, 1 - self.positive]).cpu().double().numpy()
        is_positive = target == self.positive
        counts = np.bincount(codes[codes != MISSING])
        values = np.flatnonzero(counts >= FEWEST_ROWS)
        if len(values):
            groups = [(odds[codes == v], is_positive[codes == v]) for v in values]
            self.cuts[torch.from_numpy(values)] = self.cuts.new_tensor(best_cuts(groups, goal))


def _candidates(odds: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return candidate thresholds, midway between scores and beyond both ends."""
    distinct = np.unique(odds)
    edges = np.concatenate(
        [distinct[:1] - 1, (distinct[1:] + distinct[:-1]) / 2, distinct[-1:] + 1]
    )
    return edges[np.linspace(0, len(edges) - 1, CANDIDATES).round().astype(int)]


def best_cuts(
    groups: list[tuple[NDArray[np.float64], NDArray[np.bool_]]], goal: ThresholdGoal
) -> list[float]:
    """Return the most accurate threshold for each group, subject to the bounds on the gaps.

    A bound means that all groups' rates lie in a window of that width. The search slides the window
    along the rate, and each group takes its best threshold inside it.
    """
    cuts = np.stack([_candidates(odds) for odds, _ in groups])
    # Count the rows at or below each threshold. The shape is (classes, groups, thresholds).
    below = np.array(
        [
            [
                np.sort(odds[truth == side]).searchsorted(group_cuts, "right")
                for (odds, truth), group_cuts in zip(groups, cuts, strict=True)
            ]
            for side in (False, True)
        ]
    )
    sizes = below[..., -1:]
    right = np.stack([below[0], sizes[1] - below[1]])
    with np.errstate(invalid="ignore"):
        recalls = right / sizes
    rates = {
        "dp_gap": 1 - below.sum(0) / sizes.sum(0),
        "tnr_gap": recalls[0],
        "tpr_gap": recalls[1],
    }
    gains = {
        "accuracy": right.sum(0) / sizes.sum(),
        "balanced_accuracy": (right / sizes.sum(1, keepdims=True).clip(min=1)).mean(0),
        "group_balanced_accuracy": np.nanmean(recalls, axis=0) / len(groups),
        "worst_group_accuracy": np.nanmin(recalls, axis=0) / len(groups),
    }
    gain = gains.get(goal.metric, gains["accuracy"])

    widths = np.array(list(goal.gaps.values())).clip(min=LEAST_WIDTH if len(goal.gaps) > 1 else 0)
    bounded = np.array([rates[name] for name in goal.gaps]).reshape(-1, *cuts.shape)

    def scores(middles: NDArray[np.float64]) -> NDArray[np.float64]:
        outside = abs(bounded.T - middles) - widths / 2
        return gain - PENALTY * np.nan_to_num(outside).clip(min=0).sum(2).T / len(groups)

    # The allowed rates form a box, with one side for each bounded gap. It is enough to try the
    # boxes that have some group's rates at a corner.
    corners = np.array(list(itertools.product((-0.5, 0.5), repeat=len(widths)))) * widths
    anchors = np.nan_to_num(bounded.reshape(len(widths), cuts.size).T, nan=0.5)
    windows = (anchors[:: -(-cuts.size // ANCHORS), None] + corners).reshape(
        -1, max(1, len(widths))
    )
    best = max(map(scores, windows), key=lambda each: each.max(1).sum(), default=gain)
    return cuts[np.arange(len(groups)), best.argmax(1)].tolist()
