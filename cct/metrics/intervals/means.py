"""Confidence intervals for accuracy averaged over groups."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from cct.core.labels import MISSING, Codes
from cct.metrics.intervals.bounds import (
    PSEUDO_DISCORDANT,
    TAIL,
    Bounds,
    Numbers,
    Z,
    few_units_penalty,
)


def lower_limit(share: float, variance: float, fall: float, tail: float) -> float:
    """Return the lower limit of a proportion that one more adverse row would lower by `fall`.

    The limit is a quantile of the beta distribution whose moments include that row. For a plain
    proportion, it equals the Clopper-Pearson limit.
    """
    mean, variance = share - fall, variance + fall**2
    size = mean * (1 - mean) / max(variance, 1e-18) - 1
    if mean <= 0 or size <= 0:
        return 0.0
    return float(betaincinv(mean * size, (1 - mean) * size, tail))


class MeanAccuracy:
    """Estimates group-balanced accuracy, averaged over several ways of grouping the rows."""

    def __init__(
        self,
        right: NDArray[np.bool_],
        groupings: Sequence[Codes],
        units: Codes,
        weights: Numbers | None = None,
    ) -> None:
        weights = np.ones(len(right)) if weights is None else weights
        self._unit_of_row = np.unique(units, return_inverse=True)[1]
        groupings = [groups for groups in groupings if (groups != MISSING).any()]
        by_row = np.zeros((4, len(right)))
        for groups in groupings:
            known = groups != MISSING
            by_row[:, known] += _shares(
                right[known], groups[known], self._unit_of_row[known], weights[known]
            )
        self._weights, self._residuals, falls, rises = by_row / len(groupings)
        self._mean, self._fall, self._rise = self._weights @ right, falls.max(), rises.max()

    def _spread(self, residuals: Numbers) -> tuple[float, float]:
        """Return the cluster-robust variance and the design effect.

        If there are too few errors to estimate the correlation in clusters, it is taken to be
        perfect.
        """
        weights, by_unit = (np.bincount(self._unit_of_row, x) for x in (self._weights, residuals))
        variance = float(by_unit @ by_unit * few_units_penalty(1 / (weights @ weights)))
        row, unit = self._weights.max(), weights.max()
        design_effect = (variance + unit * row) / (residuals @ residuals + row**2)
        return variance, float(np.clip(design_effect, 1, unit / row))

    def bounds(self) -> Bounds:
        if (self._unit_of_row == 0).all():
            return Bounds(0, 1)
        variance, design_effect = self._spread(self._residuals)
        return Bounds(
            lower_limit(self._mean, variance, design_effect * self._fall, TAIL),
            1 - lower_limit(1 - self._mean, variance, design_effect * self._rise, TAIL),
        )

    def minus(self, other: "MeanAccuracy") -> Bounds:
        variance, design_effect = self._spread(self._residuals - other._residuals)
        step = design_effect * self._weights.max()
        margin = Z * math.sqrt(variance + PSEUDO_DISCORDANT * step**2)
        change = self._mean - other._mean
        return Bounds(max(-1.0, change - margin), min(1.0, change + margin))


def _shares(right: NDArray[np.bool_], groups: Codes, units: Codes, weights: Numbers) -> Numbers:
    """Return each row's weight and residual in the group-balanced accuracy.

    Also return how far one more wrong row in its group would lower that accuracy, and how far one
    more right row would raise it.
    """
    group = np.unique(groups, return_inverse=True)[1]
    rows = np.bincount(group, weights)
    parts, part = np.unique(units * len(rows) + group, return_inverse=True)
    sizes = np.bincount(part, weights)
    # Residuals from a group's own mean are too small, so correct them for leverage (HC2).
    leverage = (np.bincount(parts % len(rows), sizes**2) / rows**2)[group]
    accuracy, alone = (np.bincount(group, right * weights) / rows)[group], np.isclose(leverage, 1)
    hits = right.astype(np.float64)
    residuals = hits - np.where(alone, hits.mean(), accuracy)
    residuals /= np.sqrt(np.where(alone, 1, 1 - leverage))
    effective = rows**2 / np.bincount(group, weights**2)
    weight, step = weights / (rows[group] * len(rows)), 1 / ((effective[group] + 1) * len(rows))
    return np.stack([weight, weight * residuals, step * accuracy, step * (1 - accuracy)])
