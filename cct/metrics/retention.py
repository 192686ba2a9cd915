"""Metrics of how well an edit preserves the features, used instead of accuracy if no target."""

import math

import numpy as np
import torch
from torch import Tensor

from cct.metrics.bootstrap import Draws, Resampler, ratio
from cct.metrics.readability import ProbedMetric

NEIGHBOURS = 10
"""Ten neighbours are less noisy than one. The metric's description also states this number."""
NEIGHBOUR_POOL = 1000
"""Neighbours are sought in pools of this many rows, so that a split's size does not matter."""


class _Movement(ProbedMetric):
    tasks, worst, measures_the_task = ("none",), math.inf, True


class _NeighboursKept(_Movement):
    higher_is_better, worst = True, 0.0


MOVEMENT = _Movement(
    "movement", "Movement", "How far the edit moves the features, as a share of their variance."
)
NEIGHBOURS_KEPT = _NeighboursKept(
    "neighbours_kept",
    "Neighbours kept",
    "The share of a row's ten nearest neighbours that are still its nearest after the edit.",
)


def _nearest(points: Tensor) -> Tensor:
    centred = points - points.mean(0)
    distances = torch.cdist(centred, centred).fill_diagonal_(math.inf)
    return distances.topk(min(NEIGHBOURS, len(points) - 1), largest=False).indices


def retention_scores(before: Tensor, after: Tensor, resampler: Resampler) -> dict[str, Draws]:
    """Score how far an edit changes the features. `movement` is omitted if their width changes."""

    def total(values: Tensor) -> Draws:
        everyone = np.zeros(len(values), np.int64)
        return resampler.counts(everyone, (1,), values.cpu().double().numpy())[:, 0]

    kept, pools = before.new_zeros(len(before)), math.ceil(len(before) / NEIGHBOUR_POOL)
    for pool in (slice(start, None, pools) for start in range(pools)):
        old, new = _nearest(before[pool]), _nearest(after[pool])
        kept[pool] = (old[:, :, None] == new[:, None]).any(2).float().mean(1)
    scores = {NEIGHBOURS_KEPT.name: total(kept) / total(torch.ones_like(kept))}
    if before.shape == after.shape:
        moved, spread = (
            total((before - other).square().sum(1)) for other in (after, before.mean(0))
        )
        scores[MOVEMENT.name] = ratio(moved, spread)
    return scores
