"""The rule that picks finalists and the winner. It sees validation figures only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from cct.metrics import task_metric
from cct.records.record import Record
from cct.search.candidates import Candidate, paired_difference
from cct.spec.schema import Bound, Spec

SAFE = 1.28
"""A value so many standard errors inside a bound stays inside on new rows nine times of ten."""


def pareto_front(candidates: Sequence[Candidate], metrics: Sequence[str]) -> list[Candidate]:
    """Those that no other dominates, in falling order of the first metric."""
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
    max_leakage: dict[str, float] = field(default_factory=dict)
    """The leakage allowed for each concept with the role `suppress`."""
    candidates: int = 1
    """How many concepts the sweep decides on."""

    @classmethod
    def of(cls, spec: Spec, candidates: int = 1) -> "WinnerRule":
        def is_bound_by_constraint(name: str) -> bool:
            bounds = (spec.constraints.get(metric) for metric in ("leakage", f"leakage/{name}"))
            return any(bound is not None and bound.max is not None for bound in bounds)

        return cls(
            objectives=tuple(spec.objectives or ()),
            constraints=spec.constraints,
            candidates=candidates,
            max_leakage={
                name: concept.max_leakage
                for name, concept in spec.concepts.items()
                if concept.role == "suppress"
                and concept.max_leakage < 1
                and not is_bound_by_constraint(name)
            },
        )

    def for_baselines(self) -> "WinnerRule":
        """The rule for tuning a baseline: the task's accuracy alone, without constraints."""
        return WinnerRule(objectives=(task_metric(self.objectives),))

    def excesses(self, candidate: Candidate) -> dict[str, float]:
        """By how much each constraint is broken; zero or less where it holds.

        It must hold on validation, and on the own rows of the run that would be exported.
        """
        own_rows = self.most_within(candidate.runs).own_rows
        excesses = {n: bound.excess(candidate.value(n)) for n, bound in self.constraints.items()}
        for name in own_rows.keys() & excesses.keys():
            excesses[name] = max(excesses[name], self.constraints[name].excess(own_rows[name]))
        return excesses

    def most_within(self, runs: Sequence[Record]) -> Record:
        """The first run whose exported model meets the bounds, or else the nearest to that."""

        def breach(run: Record) -> float:
            bounded = self.constraints.keys() & run.own_rows.keys()
            return sum(max(0, self.constraints[n].excess(run.own_rows[n])) for n in bounded)

        return min(runs, key=breach)

    def _is_within(self, candidate: Candidate, errors: float) -> bool:
        """Whether it meets every bound, if each is moved out by so many standard errors."""
        bounds = {f"leakage/{n}": Bound(max=most) for n, most in self.max_leakage.items()}
        return not candidate.collapsed and all(
            bound.excess(candidate.value(name)) <= errors * candidate.error(name)
            for name, bound in (bounds | self.constraints).items()
        )

    def at_the_edge(self, trials: Sequence[Candidate]) -> Candidate | None:
        """The best trial that misses a bound by at most its error, if it beats all within it."""
        near = [trial for trial in trials if self._is_within(trial, 1)]
        best = max(near, key=lambda trial: trial.score(self.objectives[0]), default=None)
        return None if best is None or self._is_within(best, 0) else best

    def is_feasible(self, candidate: Candidate) -> bool:
        return not candidate.collapsed and all(
            excess <= 0 for excess in self.excesses(candidate).values()
        )

    def too_readable(self, candidate: Candidate) -> list[str]:
        return [
            name
            for name, most in self.max_leakage.items()
            if Bound(max=most).excess(candidate.value(f"leakage/{name}")) > 0
        ]

    def _knee_score(
        self, reference: Sequence[Candidate]
    ) -> Callable[[Candidate], tuple[float, float]]:
        """Highest at the knee: the point farthest beyond the line between the front's ends."""
        axes = (task_metric(self.objectives), "leakage")
        front = np.array([[c.score(axis) for axis in axes] for c in pareto_front(reference, axes)])
        spans = np.maximum(np.ptp(front, axis=0), 1e-9)

        def score(candidate: Candidate) -> tuple[float, float]:
            scores = np.array([candidate.score(axis) for axis in axes])
            return round(float(((scores - front.min(0)) / spans).sum()), 9), scores[1]

        return score

    def ranked(self, trials: Sequence[Candidate], most: int) -> list[Candidate]:
        """The trials most worth a rerun. Each edit's best head comes before any edit's second."""
        feasible = [trial for trial in trials if self.is_feasible(trial)]
        clean = [trial for trial in feasible if not self.too_readable(trial)]
        if clean or not feasible:
            order = sorted(clean, key=lambda c: (-c.score(self.objectives[0]), len(c.suppress)))
            points: dict[tuple[float, ...], Candidate] = {}
            for trial in pareto_front(order, self.objectives):
                points.setdefault(tuple(map(trial.score, self.objectives)), trial)
            order = list(dict.fromkeys([*points.values(), *order]))
        else:
            order = sorted(feasible, key=self._knee_score(feasible), reverse=True)
        best_of_edit: dict[object, Candidate] = {}
        for trial in order:
            recipe = trial.recipe
            edit = (recipe.layer, recipe.fit(), recipe.transfer, recipe.suppress, recipe.training)
            best_of_edit.setdefault(edit, trial)
        distinct: dict[object, Candidate] = {}
        for trial in (*best_of_edit.values(), *order):
            distinct.setdefault(trial.recipe.model(), trial)
        return list(distinct.values())[:most]

    def choose(
        self, finalists: Sequence[Candidate], trials: Sequence[Candidate] = ()
    ) -> Candidate | None:
        """None if no finalist is feasible. If all leak, `trials` scale the trade-off."""
        feasible = [finalist for finalist in finalists if self.is_feasible(finalist)]
        if not feasible:
            return None
        clean = [finalist for finalist in feasible if not self.too_readable(finalist)]
        if not clean:
            return max(
                feasible, key=self._knee_score([*filter(self.is_feasible, trials), *feasible])
            )
        first, *others = self.objectives
        best = max(clean, key=lambda candidate: candidate.score(first))
        gaps = {candidate: paired_difference(best, candidate, first) for candidate in clean}
        # The luckiest of many idle concepts gains this many errors as often as one gains one.
        errors = 1.0 if others else float(ndtri(ndtr(1) ** (1 / max(1, self.candidates))))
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
