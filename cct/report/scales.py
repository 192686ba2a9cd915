"""Places on an axis, in percent, so that a chart fits any width and its text keeps its size."""

from collections.abc import Iterable
from dataclasses import dataclass

SMALLEST_SPAN = 0.02
"""A narrower axis would make noise look like a difference."""


@dataclass(frozen=True)
class Scale:
    ticks: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)

    @classmethod
    def around(cls, values: Iterable[float]) -> "Scale":
        from matplotlib.ticker import MaxNLocator

        known = list(values) or [0.0, 1.0]
        low, high = min(known), max(known)
        if high - low < SMALLEST_SPAN:
            low = max(min(low, 0), high - SMALLEST_SPAN)
            high = low + SMALLEST_SPAN
        ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low, high)
        return cls(tuple(round(float(tick), 9) + 0.0 for tick in ticks))

    def at(self, value: float) -> str:
        return f"{self._share(value):.1%}"

    def down(self, value: float) -> str:
        """From the top, for an upright axis."""
        return f"{1 - self._share(value):.1%}"

    def _share(self, value: float) -> float:
        return min(1, max(0, (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])))
