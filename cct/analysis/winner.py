"""The rule that picks finalists and the winner. It sees validation figures only."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtr, ndtri

from cct.analysis.candidates import Candidate, paired_difference
from cct.metric_names import task_metric
from cct.spec.schema import Bound, Spec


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
    """For each concept that must go."""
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
                if concept.role == "suppress" and not is_bound_by_constraint(name)
            },
        )

    def for_baselines(self) -> "WinnerRule":
        """A baseline shows what the task allows without a suppressor, so no bound applies to it."""
        return WinnerRule(objectives=(task_metric(self.objectives),))

    def excesses(self, candidate: Candidate) -> dict[str, float]:
        """By how much each constraint is broken; zero or less where it holds."""
        return {
            name: bound.excess(candidate.value(name)) for name, bound in self.constraints.items()
        }

    def is_feasible(self, candidate: Candidate) -> bool:
        return not candidate.collapsed and all(
            excess <= 0 for excess in self.excesses(candidate).values()
        )

    def still_there(self, candidate: Candidate) -> list[str]:
        return [
            name
            for name, most in self.max_leakage.items()
            if candidate.value(f"leakage/{name}") > most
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
        """The single trials most worth a rerun, with one head for each edit before any second."""
        feasible = [trial for trial in trials if self.is_feasible(trial)]
        clean = [trial for trial in feasible if not self.still_there(trial)]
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
            config = trial.config
            fit = (config.layer, config.method, config.zb, config.tolerance)
            best_of_edit.setdefault((*fit, config.transfer, config.suppress), trial)
        distinct: dict[object, Candidate] = {}
        for trial in (*best_of_edit.values(), *order):
            distinct.setdefault(trial.config.model(), trial)
        return list(distinct.values())[:most]

    def choose(
        self, finalists: Sequence[Candidate], trials: Sequence[Candidate] = ()
    ) -> Candidate | None:
        """None if no finalist is feasible. `trials` set the scale, should the knee decide."""
        feasible = [finalist for finalist in finalists if self.is_feasible(finalist)]
        if not feasible:
            return None
        clean = [finalist for finalist in feasible if not self.still_there(finalist)]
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
                *(c.score(metric) for metric in others),
                -len(c.suppress),
                c.score(first),
            ),
        )
