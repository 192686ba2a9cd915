"""Adaptive stopping: ending the tuning once new trials no longer improve on the best.

Decisions depend only on the recorded trials, so a resumed sweep stops at the same point.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from cct.metrics import metric_of
from cct.records.record import Record
from cct.search.candidates import Candidate
from cct.search.space import Space
from cct.search.winner import WinnerRule

SEARCH_PATIENCE = 10
"""The main search stops after this many trials without improvement.

Optuna's TPE sampler needs about ten trials to learn where the good settings are.
"""
BASELINE_PATIENCE = 5
"""A baseline has fewer parameters to tune, so it stops after fewer trials without improvement."""
BEATEN_PATIENCE = 2
"""A baseline that clearly trails the main search stops after this many trials without improving."""
GAIN_ERRORS, LEAST_GAIN = 0.5, 0.005
"""To count as an improvement, a lead must exceed this many standard errors and this minimum."""
LEAD_ERRORS, LEAST_LEAD = 3, 0.03
"""To be clearly worse, a trial must trail by this many standard errors and by this minimum.

The minimum is more than a new seed could make up.
"""


@dataclass(frozen=True)
class Race:
    unit: float = 1.0
    """The spread of a regression target, which scales the minimum leads in metrics such as RMSE."""
    assumed_error: float | None = None
    """A fixed standard error for every metric, used only to resume sweeps of releases up to 0.2."""

    def _margin(self, trial: Candidate, metric: str, errors: float, least: float) -> float:
        unit = self.unit if metric_of(metric).has_units else 1
        error = trial.error(metric) if self.assumed_error is None else self.assumed_error * unit
        return max(least * unit, errors * error)

    def is_behind(self, trial: Candidate, leader: Candidate, metric: str) -> bool:
        margin = self._margin(leader, metric, LEAD_ERRORS, LEAST_LEAD)
        return leader.score(metric) - trial.score(metric) > margin

    def _gains_on(self, trial: Candidate, earlier: Candidate, metrics: Sequence[str]) -> bool:
        return any(
            trial.score(name) - earlier.score(name)
            > self._margin(earlier, name, GAIN_ERRORS, LEAST_GAIN)
            for name in metrics
        )

    def last_gain(self, records: Sequence[Record], rule: WinnerRule, space: Space) -> int | None:
        """Return the position, from 1, of the last trial that improved on comparable earlier ones.

        The result is None while no trial meets the constraints.
        """
        fronts: dict[Hashable, list[Candidate]] = defaultdict(list)
        last = None
        for count, record in enumerate(sorted(records, key=lambda each: each.job.number), 1):
            trial = Candidate((record,))
            if record.status != "ok" or not rule.is_feasible(trial) or rule.missed_aims(trial):
                continue
            front = fronts[space.bracket(trial.recipe)]
            if all(self._gains_on(trial, earlier, rule.objectives) for earlier in front):
                front.append(trial)
                last = count
        return last
