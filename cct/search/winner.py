"""The rule that picks the trials to rerun, and the winner. It never sees test scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from cct.metrics.certificate import SAFE, fairness_bounds
from cct.records.record import Record
from cct.search.candidates import Candidate, paired_difference
from cct.spec.schema import Bound

INSIDE = 0.84
"""A gap this many standard errors inside its bound stays inside on new rows 4 times in 5."""


def pareto_front(candidates: Sequence[Candidate], metrics: Sequence[str]) -> list[Candidate]:
    """Return the candidates that no other dominates, the best on the first metric first."""
    front: list[tuple[list[float], Candidate]] = []
    scored = [
        ([candidate.score(metric) for metric in metrics], candidate) for candidate in candidates
    ]
    for scores, candidate in sorted(scored, key=lambda pair: pair[0], reverse=True):
        if not any(
            o != scores and all(a >= b for a, b in zip(o, scores, strict=True)) for o, _ in front
        ):
            front.append((scores, candidate))
    return [candidate for _, candidate in front]


@dataclass(frozen=True, kw_only=True)
class WinnerRule:
    objectives: tuple[str, ...]
    constraints: dict[str, Bound] = field(default_factory=dict)
    margins: dict[str, float] = field(default_factory=dict)
    """For some metrics with an upper limit, the safety margin in standard errors."""
    aims: dict[str, Bound] = field(default_factory=dict)
    """Soft constraints, by metric. A model that breaks one can win only if every model does."""
    compromise: tuple[str, ...] = ()
    """The two metrics to trade off against each other if no model meets all soft constraints."""
    searched_concepts: int = 1
    """How many concepts the search may suppress or keep. With more, wider gaps count as ties."""

    def excesses(self, candidate: Candidate) -> dict[str, float]:
        """Return by how much each constraint is broken, which is zero or less where it holds.

        A constraint must hold for the validation scores, and also for the exported model's scores
        in `Record.own_rows`.
        """
        own_rows = self.most_within(candidate.runs).own_rows
        excesses = {
            name: bound.excess(
                candidate.value(name) + self.margins.get(name, 0) * candidate.error(name)
            )
            for name, bound in self.constraints.items()
        }
        for name in own_rows.keys() & excesses.keys():
            excesses[name] = max(excesses[name], self.constraints[name].excess(own_rows[name]))
        return excesses

    def broken(self, candidate: Candidate) -> list[str]:
        return [name for name, excess in self.excesses(candidate).items() if excess > 0]

    def distance(self, candidate: Candidate) -> tuple[float, float]:
        """Return a sort key: the relative violation of the constraints, and then the objective."""
        relative = (
            max(0, excess) / abs(self.constraints[name].max or self.constraints[name].min or 1)
            for name, excess in self.excesses(candidate).items()
        )
        return sum(relative), -candidate.score(self.objectives[0])

    def most_within(self, runs: Sequence[Record]) -> Record:
        """Return the first run whose exported model meets the constraints, or else the closest."""

        def breach(run: Record) -> float:
            bounded = self.constraints.keys() & run.own_rows.keys()
            return sum(max(0, self.constraints[n].excess(run.own_rows[n])) for n in bounded)

        return min(runs, key=breach)

    def _is_within(self, candidate: Candidate, errors: float) -> bool:
        """Whether a model meets all hard and soft constraints, within `errors` standard errors."""
        return not candidate.collapsed and all(
            bound.excess(candidate.value(name)) <= errors * candidate.error(name)
            for name, bound in (self.aims | self.constraints).items()
        )

    def at_the_edge(self, trials: Sequence[Candidate]) -> Candidate | None:
        """Return the best trial if each constraint is loosened by one standard error.

        The result is None if that trial also meets the constraints as they are.
        """
        near = [trial for trial in trials if self._is_within(trial, 1)]
        best = max(near, key=lambda trial: trial.score(self.objectives[0]), default=None)
        return None if best is None or self._is_within(best, 0) else best

    def is_feasible(self, candidate: Candidate) -> bool:
        return not candidate.collapsed and not self.broken(candidate)

    def missed_aims(self, candidate: Candidate) -> list[str]:
        return [name for name, aim in self.aims.items() if aim.excess(candidate.value(name)) > 0]

    def _knee_score(
        self, reference: Sequence[Candidate]
    ) -> Callable[[Candidate], tuple[float, float]]:
        """Return a score that is highest at the knee of the Pareto front of `reference`."""
        axes = self.compromise
        front = np.array([[c.score(axis) for axis in axes] for c in pareto_front(reference, axes)])
        spans = np.maximum(np.ptp(front, axis=0), 1e-9)

        def score(candidate: Candidate) -> tuple[float, float]:
            scores = np.array([candidate.score(axis) for axis in axes])
            return round(float(((scores - front.min(0)) / spans).sum()), 9), scores[1]

        return score

    def ranked(self, trials: Sequence[Candidate], most: int) -> list[Candidate]:
        """Rank the trials for rerunning, and return up to `most` of them.

        Of trials that differ only in minor settings, the best goes first and the others go last.
        """
        feasible = [trial for trial in trials if self.is_feasible(trial)]
        clean = [trial for trial in feasible if not self.missed_aims(trial)]
        if clean or not feasible:
            order = sorted(clean, key=lambda c: (-c.score(self.objectives[0]), len(c.suppress)))
            points: dict[tuple[float, ...], Candidate] = {}
            for trial in pareto_front(order, self.objectives):
                points.setdefault(tuple(map(trial.score, self.objectives)), trial)
            order = list(dict.fromkeys([*points.values(), *order]))
            order = list(dict.fromkeys([*self._likeliest_to_hold(order), *order]))
        else:
            order = sorted(feasible, key=self._knee_score(feasible), reverse=True)
        best_of_approach: dict[object, Candidate] = {}
        for trial in order:
            best_of_approach.setdefault(trial.recipe.approach(), trial)
        distinct: dict[object, Candidate] = {}
        for trial in (*best_of_approach.values(), *order):
            distinct.setdefault(trial.recipe.model(), trial)
        return list(distinct.values())[:most]

    def _likeliest_to_hold(self, finalists: list[Candidate]) -> list[Candidate]:
        """Keep the models that lie well inside the fairness bounds, or else the nearest to that."""
        for name, _, _ in fairness_bounds(self.constraints if finalists else {}):
            excess = self.constraints[name].excess
            reach = {c: excess(c.value(name)) + INSIDE * c.error(name) for c in finalists}
            safest = min(finalists, key=reach.__getitem__)
            most = reach[safest] + safest.error(name) / 2 if reach[safest] > 0 else 0
            finalists = [each for each in finalists if reach[each] <= most]
        return finalists

    def choose(
        self, finalists: Sequence[Candidate], trials: Sequence[Candidate] = ()
    ) -> Candidate | None:
        """Pick the best feasible finalist.

        If all miss a soft bound, pick the knee of the Pareto front of `trials` and the finalists.
        """
        feasible = [finalist for finalist in finalists if self.is_feasible(finalist)]
        if not feasible:
            return None
        clean = [finalist for finalist in feasible if not self.missed_aims(finalist)]
        if not clean:
            return max(
                feasible, key=self._knee_score([*filter(self.is_feasible, trials), *feasible])
            )
        clean = self._likeliest_to_hold(clean)
        first, *others = self.objectives
        best = max(clean, key=lambda candidate: candidate.score(first))
        gaps = {candidate: paired_difference(best, candidate, first) for candidate in clean}
        # Widen the margin for a tie by a Šidák correction for the number of concepts searched.
        errors = 1.0 if others else float(ndtri(ndtr(1) ** (1 / max(1, self.searched_concepts))))
        close = [c for c, gap in gaps.items() if gap.mean <= errors * gap.standard_error]
        return max(
            close,
            key=lambda c: (
                self._is_within(c, -SAFE),
                *(c.score(metric) for metric in others),
                -len(c.suppress),
                c.score(first),
            ),
        )
