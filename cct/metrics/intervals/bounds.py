"""The types and constants that all confidence intervals share."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

Numbers = NDArray[np.float64]

TAIL = 0.025
"""A two-sided 95% interval leaves this probability in each tail."""
Z = float(-ndtri(TAIL))
PSEUDO_DISCORDANT = 2
"""A paired difference adds one pseudo-disagreement in each direction (Bonett and Price).

Without them, two models that agree on every row would get an interval of zero width.
"""


@dataclass(frozen=True)
class Bounds:
    low: float
    high: float

    def around(self, mean: float) -> dict[str, float]:
        mean = float(mean)
        return {
            "mean": mean,
            "low": min(float(self.low), mean),
            "high": max(float(self.high), mean),
        }


class Estimate(Protocol):
    def bounds(self) -> Bounds: ...

    def minus(self, other: Self) -> Bounds:
        """Return the interval of this estimate minus another model's on the same rows."""


def few_units_penalty(units: ArrayLike) -> Numbers:
    """Return (t / z)², which widens a variance that rests on few independent samples."""
    return np.asarray((stdtrit(np.maximum(np.asarray(units) - 1, 1), TAIL) / Z) ** 2)
