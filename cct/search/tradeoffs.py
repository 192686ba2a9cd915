"""The Pareto front and, when there is no winner, the conflicting constraints and nearest models."""

import math
from itertools import combinations
from typing import Any

from cct.metrics.intervals.bounds import Bounds, Z
from cct.search.candidates import Candidate
from cct.search.leaderboard import Leaderboard
from cct.search.winner import WinnerRule, pareto_front

NEAREST = 3
LARGEST_CONFLICT = 4


def _described(candidate: Candidate, rule: WinnerRule) -> dict[str, Any]:
    run = candidate.runs[0]
    return {
        "trial_id": run.job.trial_id,
        "params": run.params(run.final_recipe),
        "suppress": list(candidate.suppress),
        "validation": {
            name: candidate.value(name) for name in (*rule.objectives, *rule.constraints)
        },
    }


def _broken(candidate: Candidate, rule: WinnerRule) -> list[str]:
    return [name for name, excess in rule.excesses(candidate).items() if excess > 0]


def front(leaderboard: Leaderboard) -> list[dict[str, Any]]:
    """The front of all search trials, joined with the front of those that meet the constraints."""
    rule = leaderboard.rule
    trials = [trial for trial in leaderboard.tuned(None) if not trial.collapsed]
    if len(rule.objectives) < 2:
        return []
    best = {
        tuple(trial.score(metric) for metric in rule.objectives): trial
        for pool in (trials, list(filter(rule.is_feasible, trials)))
        for trial in pareto_front(pool, rule.objectives)
    }
    return [
        {**_described(trial, rule), "feasible": rule.is_feasible(trial)}
        for _, trial in sorted(best.items(), key=lambda each: each[0], reverse=True)
    ]


def _judged(leaderboard: Leaderboard) -> list[Candidate]:
    """The search's models. One that was rerun is judged by its reruns."""
    by_model = {
        candidate.recipe.model(): candidate
        for candidate in (*leaderboard.tuned(None), *leaderboard.finalists(None).value)
    }
    return list(by_model.values())


def _fallen_short(leaderboard: Leaderboard) -> list[Candidate]:
    return [c for c in _judged(leaderboard) if not c.collapsed and _broken(c, leaderboard.rule)]


def collapsed_within_bounds(leaderboard: Leaderboard) -> list[str]:
    """The trials that meet the constraints only by predicting nearly one value."""
    rule = leaderboard.rule
    return [
        each.runs[0].job.trial_id
        for each in _judged(leaderboard)
        if rule.constraints and each.collapsed and not _broken(each, rule)
    ]


def conflicts(leaderboard: Leaderboard) -> list[list[str]]:
    """The smallest sets of constraints that no model met together."""
    names = list(leaderboard.rule.constraints)
    broken = [set(_broken(candidate, leaderboard.rule)) for candidate in _fallen_short(leaderboard)]
    if not broken or collapsed_within_bounds(leaderboard):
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


def nearest(leaderboard: Leaderboard) -> list[dict[str, Any]]:
    """The model nearest to feasible, and for each constraint the nearest that breaks only it."""
    rule = leaderboard.rule
    ordered = sorted(
        _fallen_short(leaderboard),
        key=lambda c: sum(max(0.0, excess) for excess in rule.excesses(c).values()),
    )
    giving_up: dict[str, Candidate] = {}
    for candidate in ordered:
        if len(broken := _broken(candidate, rule)) == 1:
            giving_up.setdefault(broken[0], candidate)
    chosen = list(dict.fromkeys([*ordered[:1], *giving_up.values()]))
    metrics = list(dict.fromkeys([*rule.objectives, *rule.constraints]))
    for candidate in ordered:
        if len(chosen) < NEAREST and all(_gains(candidate, other, metrics) for other in chosen):
            chosen.append(candidate)
    return [
        {
            **_described(each, rule),
            "broken": _broken(each, rule),
            "own_rows": rule.most_within(each.runs).own_rows,
            "intervals": {name: _interval(each, name) for name in metrics},
        }
        for each in chosen
    ]


def _gains(candidate: Candidate, other: Candidate, metrics: list[str]) -> bool:
    """Whether it is another trade-off: better on some metric by more than the error."""
    return any(candidate.score(m) - other.score(m) > candidate.error(m) for m in metrics)


def _interval(candidate: Candidate, metric: str) -> dict[str, float]:
    value, margin = candidate.value(metric), Z * candidate.error(metric)
    return Bounds(max(value - margin, 0 if value >= 0 else -math.inf), value + margin).around(value)
