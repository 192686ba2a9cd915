"""The Pareto front and, when no edit wins, the conflicting constraints and the nearest models."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from cct.metrics.intervals.bounds import Bounds, Z
from cct.search.candidates import Candidate
from cct.search.selection import Selection
from cct.search.winner import pareto_front

MOST_NEAREST = 3
"""The most near-miss models to offer if none wins. More would not fit in the HTML report."""
LARGEST_CONFLICT = 4
"""The search for conflicts tries every subset of the constraints, so their size is limited."""


def front(selection: Selection, metrics: Sequence[str]) -> list[dict[str, Any]]:
    """Describe the trials on the Pareto front of all trials, or on that of the feasible ones."""
    if len(metrics) < 2:
        return []
    rule = selection.rule
    trials = [trial for trial in selection.board.tuned(None) if not trial.collapsed]
    best = {
        tuple(map(trial.score, metrics)): trial
        for pool in (trials, list(filter(rule.is_feasible, trials)))
        for trial in pareto_front(pool, metrics)
    }
    return [
        best[scores].describe() | {"feasible": rule.is_feasible(best[scores])}
        for scores in sorted(best, reverse=True)
    ]


def collapsed_within_bounds(selection: Selection) -> list[str]:
    """If no model won, list the trials that meet the constraints by predicting a near constant."""
    rule = selection.rule
    if not rule.constraints or selection.winner() is not None:
        return []
    collapsed = (each for each in selection.judged() if each.collapsed)
    return [each.runs[0].job.trial_id for each in collapsed if not rule.broken(each)]


def conflicts(selection: Selection) -> list[list[str]]:
    """List the smallest sets of constraints that no model met together."""
    names = list(selection.rule.constraints)
    broken = [set(selection.rule.broken(each)) for each in selection.runners_up()]
    if not broken or not all(broken) or collapsed_within_bounds(selection):
        return []
    found: list[list[str]] = []
    for size in range(1, LARGEST_CONFLICT + 1):
        found += [
            list(together)
            for together in combinations(names, size)
            if all(each.intersection(together) for each in broken)
            and not any(set(smaller) <= set(together) for smaller in found)
        ]
    return found or [names]


def nearest(selection: Selection) -> list[dict[str, Any]]:
    """Describe the model that comes closest to meeting the constraints, and other near misses."""
    rule = selection.rule
    ordered = sorted(selection.runners_up(), key=rule.distance)
    breaking_one: dict[str, Candidate] = {}
    for candidate in ordered:
        broken = rule.broken(candidate)
        if len(broken) == 1:
            breaking_one.setdefault(broken[0], candidate)
    chosen = list(dict.fromkeys([*ordered[:1], *breaking_one.values()]))
    metrics = list(dict.fromkeys([*rule.objectives, *rule.constraints]))
    for candidate in ordered:
        if len(chosen) < MOST_NEAREST and all(_gains(candidate, each, metrics) for each in chosen):
            chosen.append(candidate)
    return [
        {
            **each.describe(),
            "broken": rule.broken(each),
            "own_rows": rule.most_within(each.runs).own_rows,
            "intervals": {name: _interval(each, name) for name in metrics},
        }
        for each in chosen
    ]


def _gains(candidate: Candidate, other: Candidate, metrics: list[str]) -> bool:
    """Whether `candidate` beats `other` on some metric by more than a standard error."""
    return any(candidate.score(m) - other.score(m) > candidate.error(m) for m in metrics)


def _interval(candidate: Candidate, metric: str) -> dict[str, float]:
    value, margin = candidate.value(metric), Z * candidate.error(metric)
    return Bounds(max(value - margin, 0 if value >= 0 else -math.inf), value + margin).around(value)
