"""What all kinds of estimate share."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

Numbers = NDArray[np.float64]

TAIL = 0.025
Z = float(-ndtri(TAIL))
PSEUDO_DISCORDANT = 2
"""One row each way joins the variance of a paired difference, as in Bonett and Price's interval."""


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
        """For the difference from another model's estimate on the same rows."""


def few_units_penalty(units: ArrayLike) -> Numbers:
    """The factor on a variance estimated from so many units that turns z into Student's t."""
    return np.asarray((stdtrit(np.maximum(np.asarray(units) - 1, 1), TAIL) / Z) ** 2)
