"""What the search found to be possible: the front and, without a winner, what is in conflict."""

from itertools import combinations
from typing import Any

from cct.analysis.candidates import Candidate
from cct.analysis.standing import Standing
from cct.analysis.winner import WinnerRule, pareto_front

NEAREST = 3
LARGEST_CONFLICT = 4


def _described(candidate: Candidate, rule: WinnerRule) -> dict[str, Any]:
    run = candidate.runs[0]
    return {
        "trial_id": run.job.trial_id,
        "params": run.params(run.final_config),
        "suppress": list(candidate.suppress),
        "validation": {
            name: candidate.value(name) for name in (*rule.objectives, *rule.constraints)
        },
    }


def _broken(candidate: Candidate, rule: WinnerRule) -> list[str]:
    return [name for name, excess in rule.excesses(candidate).items() if excess > 0]


def front(standing: Standing) -> list[dict[str, Any]]:
    """Of all search trials, together with that of the trials that meet the constraints."""
    rule = standing.rule
    trials = [trial for trial in standing.tuned(None) if not trial.collapsed]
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


def _fallen_short(standing: Standing) -> list[Candidate]:
    """Models that break a constraint. One that was rerun is judged by its reruns."""
    by_model = {
        candidate.config.model(): candidate
        for candidate in (*standing.tuned(None), *standing.finalists(None))
    }
    return [c for c in by_model.values() if not c.collapsed and _broken(c, standing.rule)]


def conflicts(standing: Standing) -> list[list[str]]:
    """The smallest sets of constraints that no model met together."""
    names = list(standing.rule.constraints)
    broken = [set(_broken(candidate, standing.rule)) for candidate in _fallen_short(standing)]
    if not broken:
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


def nearest(standing: Standing) -> list[dict[str, Any]]:
    """The closest of all, and for each constraint the closest that gives up only that one."""
    rule = standing.rule
    ordered = sorted(
        _fallen_short(standing),
        key=lambda c: sum(max(0.0, excess) for excess in rule.excesses(c).values()),
    )
    giving_up: dict[str, Candidate] = {}
    for candidate in ordered:
        if len(broken := _broken(candidate, rule)) == 1:
            giving_up.setdefault(broken[0], candidate)
    chosen = list(dict.fromkeys([*ordered[:1], *giving_up.values(), *ordered]))
    return [
        {**_described(candidate, rule), "broken": _broken(candidate, rule)}
        for candidate in chosen[: max(NEAREST, len(giving_up) + 1)]
    ]
