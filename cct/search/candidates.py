"""A configuration together with its runs, and paired differences between two of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from cct.metrics import sign
from cct.records.recipe import Recipe
from cct.records.record import Record


@dataclass(frozen=True, eq=False)
class Candidate:
    runs: tuple[Record, ...]
    """The successful runs of one configuration, in the order of their seeds."""

    @cached_property
    def recipe(self) -> Recipe:
        return self.runs[0].final_recipe

    @property
    def suppress(self) -> tuple[str, ...]:
        return self.recipe.suppress

    @property
    def collapsed(self) -> bool:
        return any(run.collapsed for run in self.runs)

    def describe(self, run: Record | None = None) -> dict[str, Any]:
        """Describe this configuration for `summary.json`, with the id of `run` or its first run."""
        run = run or self.runs[0]
        scored = [name for name in run.metrics if all(name in each.metrics for each in self.runs)]
        return {
            "trial_id": run.job.trial_id,
            "params": run.params(run.final_recipe),
            "suppress": list(self.suppress),
            "validation": {name: self.value(name) for name in scored},
        }

    def value(self, metric: str) -> float:
        return sum(run.metrics[metric] for run in self.runs) / len(self.runs)

    def error(self, metric: str) -> float:
        """Return the metric's standard error from sampling the validation set, or 0 if unknown."""
        return sum(run.errors.get(metric, 0.0) for run in self.runs) / len(self.runs)

    def score(self, metric: str) -> float:
        """Return the metric's value, negated if need be so that higher is better."""
        return sign(metric) * self.value(metric)


@dataclass(frozen=True)
class Difference:
    """How much better one candidate is than another."""

    mean: float
    standard_error: float
    degrees_of_freedom: float

    def interval(self, tested: int = 1) -> tuple[float, float]:
        """Return a 95% interval, with Bonferroni's correction for `tested` differences."""
        half = float(stdtrit(self.degrees_of_freedom, 1 - 0.025 / tested)) * self.standard_error
        return self.mean - half, self.mean + half


def paired_difference(first: Candidate, second: Candidate, metric: str) -> Difference:
    """Return the paired difference, with an error that covers both seeds and validation rows."""
    pairs = list(zip(first.runs, second.runs, strict=True))
    by_seed = np.array([a.metrics[metric] - b.metrics[metric] for a, b in pairs])
    from_seeds = float(by_seed.var(ddof=1)) / len(pairs) if len(pairs) > 1 else 0.0
    resampled = [
        np.array(a.resampled[metric], float) - np.array(b.resampled[metric], float)
        for a, b in pairs
        if metric in a.resampled and metric in b.resampled
    ]
    by_resample = np.mean(resampled, axis=0) if resampled else np.zeros(0)
    by_resample = by_resample[~np.isnan(by_resample)]
    variance = from_seeds + (float(by_resample.var(ddof=1)) if len(by_resample) > 1 else 0.0)
    # Welch-Satterthwaite degrees of freedom. Only the seed variance rests on few samples.
    freedom = (len(pairs) - 1) * (variance / from_seeds) ** 2 if from_seeds > 1e-18 else np.inf
    return Difference(sign(metric) * float(by_seed.mean()), variance**0.5, freedom)
