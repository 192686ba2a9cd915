"""Chart axes with positions in percent, so that a chart fits any width without scaling its text."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

SMALLEST_SPAN = 0.02
"""A narrower axis would make noise look like a difference."""
SMALLEST_DECADE = 1e-5
"""Values below this are rounding noise, and would stretch a logarithmic axis."""


@dataclass(frozen=True)
class Scale:
    ticks: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)
    is_logarithmic: bool = False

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

    @classmethod
    def of_decades(cls, values: Iterable[float]) -> "Scale":
        """Return a logarithmic axis. Zero is drawn at its lower end."""
        powers = [math.log10(max(each, SMALLEST_DECADE)) for each in values if each > 0] or [0.0]
        decades = range(math.ceil(min(powers)) - 1, math.floor(max(powers)) + 2)
        return cls(tuple(10.0**power for power in decades), is_logarithmic=True)

    def at(self, value: float) -> str:
        return f"{self.share(value):.1%}"

    def down(self, value: float) -> str:
        """Give a value's distance from the top of an upright axis."""
        return f"{1 - self.share(value):.1%}"

    def share(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        value = min(high, max(low, value))
        if self.is_logarithmic:
            return math.log(value / low) / math.log(high / low)
        return (value - low) / (high - low)
