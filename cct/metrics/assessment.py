"""Scoring a finished model on held-out rows, with confidence intervals."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from cct.metrics import all_scores, concepts_behind, family, metric_of
from cct.metrics.bootstrap import Draws
from cct.metrics.intervals.bounds import Bounds, Estimate
from cct.metrics.metric import Observations

Intervals = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Assessment:
    """The metrics of one model on one set of rows, as plain JSON values without NaN."""

    observed: Observations
    details: dict[str, Any] = field(default_factory=dict)
    """Further findings about the model, which the summary gives beside its metrics."""

    @cached_property
    def scores(self) -> dict[str, Draws]:
        return {n: d for n, d in all_scores(self.observed).items() if not np.isnan(d[0])}

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        def estimate(name: str) -> Estimate:
            behind = concepts_behind(name, self.observed.schema)
            scored = [concept for concept in behind if f"{family(name)}/{concept}" in self.scores]
            return metric_of(name).estimate(self.observed, scored, self.scores[name])

        return {name: estimate(name) for name in self.scores}

    def intervals(self) -> Intervals:
        """Return the value and the 95% interval of every metric that can be scored."""
        return {n: found.bounds().around(self.scores[n][0]) for n, found in self._estimates.items()}

    def minus(self, other: "Assessment") -> Intervals:
        """Subtract another model's metrics on the same rows, with paired intervals."""
        alike = self.observed.decides_like(other.observed)
        differences = {}
        for name, found in self._estimates.items():
            if name in other._estimates:
                is_zero = alike and metric_of(name).follows_from_decisions
                bounds = Bounds(0, 0) if is_zero else found.minus(other._estimates[name])
                differences[name] = bounds.around(self.scores[name][0] - other.scores[name][0])
        return differences
