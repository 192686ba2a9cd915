"""Running the best trials again on fresh seeds, so that a lucky trial does not win.

These functions have no side effects, so a resumed sweep simply calls them again.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from cct.records.recipe import Recipe
from cct.records.record import Phase
from cct.search.candidates import Candidate
from cct.search.leaderboard import Leaderboard, RunKey

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """A run that is needed to pick the winner, such as a rerun, and that no sampler proposed."""

    baseline: str | None
    recipe: Recipe
    replicate: int
    phase: Phase

    @property
    def key(self) -> RunKey:
        return self.baseline, self.recipe.model(), self.replicate


class Decision(NamedTuple, Generic[T]):
    """A result that may still change, and the runs that must finish before it is final."""

    value: T
    missing: list[Request]


def rerun(
    board: Leaderboard,
    phase: Phase,
    baseline: str | None,
    recipes: Iterable[Recipe],
    seeds: int | None = None,
) -> Decision[list[Candidate | None]]:
    """Group each configuration's reruns, giving None for one with a missing or failed rerun."""
    replicates = range(1, (seeds or board.policy.effort.reruns) + 1)
    found: list[Candidate | None] = []
    missing = []
    for recipe in recipes:
        wanted = [Request(baseline, recipe, number, phase) for number in replicates]
        missing += [each for each in wanted if each.key not in board.runs]
        runs = [board.runs[each.key] for each in wanted if each.key in board.runs]
        is_whole = len(runs) == len(wanted) and all(run.status == "ok" for run in runs)
        found.append(Candidate(tuple(runs)) if is_whole else None)
    return Decision(found, missing)


def finalists(
    board: Leaderboard, baseline: str | None, shortlist: list[Candidate]
) -> Decision[list[Candidate]]:
    """Rerun the top trials on new seeds, a few at a time, until one meets the constraints."""
    effort, rule = board.policy.effort, board.policy.rule_for(baseline)
    if not effort.reruns:
        return Decision(shortlist[:1], [])
    found = list[Candidate]()
    phase: Phase = "baseline" if baseline else "finalist"
    for start in range(0, len(shortlist), effort.finalists):
        group = shortlist[start : start + effort.finalists]
        group, missing = _survivors(board, phase, baseline, group)
        if missing:
            return Decision(found, missing)
        reruns, missing = rerun(board, phase, baseline, (each.recipe for each in group))
        found += filter(None, reruns)
        if missing or any(map(rule.is_feasible, found)):
            return Decision(found, missing)
    return Decision(found, [])


def _survivors(
    board: Leaderboard, phase: Phase, baseline: str | None, group: list[Candidate]
) -> Decision[list[Candidate]]:
    """With adaptive stopping, rerun the top trials once, and keep only the best for more seeds.

    With constraints or several objectives, no single trial is the best, so all are kept.
    """
    race, rule = board.policy.race, board.policy.rule_for(baseline)
    if not race or len(rule.objectives) > 1 or rule.constraints or rule.aims:
        return Decision(group, [])
    (metric,) = rule.objectives
    close = [each for each in group if not race.is_behind(each, group[0], metric)]
    if len(close) == 1 or board.is_beaten(baseline):
        return Decision(group[:1], [])
    once, missing = rerun(board, phase, baseline, (each.recipe for each in close), seeds=1)
    scores = {}
    for tuned, again in zip(close, once, strict=True):
        if again and not again.collapsed:
            # If the tuning trial trained on only a subsample, its score is not comparable with
            # those of trials on all rows, so only the reruns count.
            earlier = 0 if tuned.runs[0].job.on_sample else tuned.score(metric)
            scores[tuned] = again.score(metric) + earlier
    return Decision([max(scores, key=scores.__getitem__, default=group[0])], missing)
