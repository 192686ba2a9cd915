"""Choosing finalists and the winner from the records, and saying which reruns that still needs.

Nothing here has a side effect, so an interrupted sweep goes on by asking again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from cct.pipeline.recipe import LINEAR_ERASER, Choice, Recipe
from cct.pipeline.space import Space
from cct.records.record import Phase, Record
from cct.search.candidates import Candidate, paired_difference
from cct.search.race import Race
from cct.search.verdicts import verdict_on
from cct.search.winner import WinnerRule

FINALIST_ROUNDS = 3
"""If no finalist holds its constraints on fresh seeds, the next best trials get a turn."""


T = TypeVar("T")


@dataclass(frozen=True)
class Rerun:
    baseline: str | None
    recipe: Recipe
    replicate: int
    phase: Phase

    @property
    def identity(self) -> tuple[str | None, Recipe, int]:
        return self.baseline, self.recipe.model(), self.replicate


class Decision(NamedTuple, Generic[T]):
    value: T
    missing: list[Rerun]
    """Reruns that must finish before `value` is final."""


@dataclass
class Leaderboard:
    """`baseline` is None for the search itself."""

    rule: WinnerRule
    space: Space
    finalist_count: int
    rerun_count: int
    race: Race | None = None
    _tuned: dict[str | None, list[Candidate]] = field(default_factory=dict)
    _ranked: dict[str | None, list[Candidate]] = field(default_factory=dict)
    _reruns: dict[tuple[str | None, Recipe, int], Record] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        job = record.job
        if job.replicate:
            self._reruns[job.baseline, job.recipe.model(), job.replicate] = record
        elif record.status == "ok":
            self._tuned.setdefault(job.baseline, []).append(Candidate((record,)))
            self._ranked.pop(job.baseline, None)

    def add_own_rows(self, record: Record, figures: dict[str, float]) -> None:
        """Complete a record that an earlier release wrote. It may then rank otherwise."""
        record.own_rows.update(figures)
        self._ranked.clear()

    def tuned(self, baseline: str | None) -> list[Candidate]:
        return self._tuned.get(baseline, [])

    def rule_for(self, baseline: str | None) -> WinnerRule:
        return self.rule.for_baselines() if baseline else self.rule

    def shortlist(self, baseline: str | None) -> list[Candidate]:
        if baseline not in self._ranked:
            trials = self.tuned(baseline)
            ranked = self.rule_for(baseline).ranked(trials, self.finalist_count * FINALIST_ROUNDS)
            # A baseline is reported even if it always collapses.
            self._ranked[baseline] = ranked or (trials[:1] if baseline else [])
        return self._ranked[baseline]

    def _shortlists(self, baseline: str | None) -> list[list[Candidate]]:
        """The search has two: of plainly trained heads, which verdicts rest on, and of the rest."""
        if baseline:
            return [self.shortlist(baseline)]
        lists = []
        for is_plain in (True, False):
            trials = [
                t for t in self.tuned(None) if (t.recipe.training == self.space.plain) == is_plain
            ]
            ranked = self.rule.ranked(trials, self.finalist_count * FINALIST_ROUNDS)
            if (edge := self.rule.at_the_edge(trials)) and edge not in ranked[
                : self.finalist_count
            ]:
                ranked.insert(min(1, self.finalist_count - 1), edge)
            lists.append(list(dict.fromkeys(ranked)))
        return lists

    def _rerun(
        self,
        phase: Phase,
        baseline: str | None,
        recipes: Iterable[Recipe],
        seeds: int | None = None,
    ) -> Decision[list[Candidate | None]]:
        """Each recipe on fresh seeds; None while a run is missing, and if one failed."""
        found: list[Candidate | None] = []
        missing = []
        for recipe in recipes:
            wanted = [
                Rerun(baseline, recipe, n, phase) for n in range(1, (seeds or self.rerun_count) + 1)
            ]
            missing += [rerun for rerun in wanted if rerun.identity not in self._reruns]
            runs = [
                run for w in wanted if (run := self._reruns.get(w.identity)) and run.status == "ok"
            ]
            found.append(Candidate(tuple(runs)) if len(runs) == len(wanted) else None)
        return Decision(found, missing)

    def finalists(self, baseline: str | None) -> Decision[list[Candidate]]:
        if not self.rerun_count:
            return Decision(self.shortlist(baseline)[:1], [])
        parts = [self._finalists(baseline, each) for each in self._shortlists(baseline)]
        return Decision(
            [c for part in parts for c in part.value], [r for part in parts for r in part.missing]
        )

    def _finalists(
        self, baseline: str | None, shortlist: list[Candidate]
    ) -> Decision[list[Candidate]]:
        finalists = list[Candidate]()
        phase: Phase = "baseline" if baseline else "finalist"
        for start in range(0, len(shortlist), self.finalist_count):
            group = shortlist[start : start + self.finalist_count]
            group, missing = self._survivors(phase, baseline, group)
            if missing:
                return Decision(finalists, missing)
            reruns, missing = self._rerun(phase, baseline, (each.recipe for each in group))
            finalists += filter(None, reruns)
            if missing or any(map(self.rule_for(baseline).is_feasible, finalists)):
                return Decision(finalists, missing)
        return Decision(finalists, [])

    def is_beaten(self, baseline: str | None) -> bool:
        """In a race: whether a baseline's best trial is clearly behind the search's."""
        if not (self.race and baseline and self.shortlist(baseline) and self.shortlist(None)):
            return False
        best, leader = self.shortlist(baseline)[0], self.shortlist(None)[0]
        (metric,) = self.rule_for(baseline).objectives
        return metric in leader.runs[0].metrics and self.race.is_behind(best, leader, metric)

    def _survivors(
        self, phase: Phase, baseline: str | None, group: list[Candidate]
    ) -> Decision[list[Candidate]]:
        """In a race, finalists get one fresh seed each, and only the best gets the others.

        Where several figures count, no one finalist is the best, and all go on.
        """
        rule = self.rule_for(baseline)
        if not self.race or len(rule.objectives) > 1 or rule.constraints or rule.max_leakage:
            return Decision(group, [])
        (metric,) = rule.objectives
        close = [each for each in group if not self.race.is_behind(each, group[0], metric)]
        if len(close) == 1 or self.is_beaten(baseline):
            return Decision(group[:1], [])
        once, missing = self._rerun(phase, baseline, (each.recipe for each in close), seeds=1)
        scores = {
            tuned: rerun.score(metric) + tuned.score(metric) * (not tuned.runs[0].job.on_sample)
            for tuned, rerun in zip(close, once, strict=True)
            if rerun and not rerun.collapsed
        }
        return Decision([max(scores, key=scores.__getitem__, default=group[0])], missing)

    def flips(
        self, centre: Candidate, names: tuple[str, ...] | None = None
    ) -> Decision[dict[str, Candidate | None]]:
        """For each searched concept, `centre` with only that concept toggled, on the same seeds."""
        names = (*self.space.searched, *self.space.screened_out) if names is None else names
        names = names if self.rerun_count else ()
        flips, missing = self._rerun(
            "confirm", None, (self._flipped(centre.recipe, n) for n in names)
        )
        return Decision(dict(zip(names, flips, strict=True)), missing)

    def winner(self) -> Candidate | None:
        """The best model, whatever made it so. All reruns must have finished."""
        centre = self.best_plain().value
        if not self.rerun_count:
            return centre
        others = self.other_finalists().value
        for baseline in sorted(name for name in self._tuned if name and name != "no_edit"):
            others += [c for c in self.finalists(baseline).value if self.space.lets_win(c.recipe)]
        if not others:
            return centre
        return self.rule.choose([*filter(None, [centre]), *others], self.tuned(None))

    def other_finalists(self) -> Decision[list[Candidate]]:
        """Those without a plain head. Their best is also tried without its needless concepts."""
        if not self.rerun_count:
            return Decision([], [])
        centre, missing = self.best_plain()
        others, unfinished = self._finalists(None, self._shortlists(None)[1])
        leader = self.rule.choose(others, self.tuned(None))
        if missing or unfinished or centre is None or leader is None:
            return Decision(others, missing + unfinished)
        needed = tuple(name for name in leader.suppress if name in centre.suppress)
        if needed == leader.suppress:
            return Decision(others, [])
        recipe = replace(leader.recipe.with_mask(needed), selection=Choice("mask"))
        (trimmed,), missing = self._rerun("confirm", None, [recipe])
        if trimmed is None or not self.rule.is_feasible(trimmed):
            return Decision(others, missing)
        # As with flips, suppressing more takes a gain that is shown, not a lucky one.
        first, tested = self.rule.objectives[0], len(others)
        kept = [
            each
            for each in others
            if set(each.suppress) <= set(centre.suppress)
            or paired_difference(each, trimmed, first).interval(tested)[0] > 0
        ]
        return Decision([*kept, trimmed], [])

    def best_plain(self) -> Decision[Candidate | None]:
        """The best model with a plainly trained head. Concepts are flipped around it."""
        if not self.rerun_count:
            return Decision(next(iter(self.shortlist(None)), None), [])
        pool, missing = self._finalists(None, self._shortlists(None)[0])
        if self.space.concepts == self.space.searched:
            unedited = self.finalists("no_edit")
            pool, missing = pool + unedited.value, missing + unedited.missing
        while not missing and (leader := self.rule.choose(pool, self.tuned(None))):
            rivals, missing = self._rivals(leader, {each.recipe.model() for each in pool})
            if not (rivals or missing):
                return Decision(leader, [])
            pool = pool + rivals
        return Decision(None, missing)

    def _rivals(self, leader: Candidate, known: set[Recipe]) -> Decision[list[Candidate]]:
        """The leader's flips that are not yet in the pool and may replace it."""
        # There may be many screened-out concepts, so they wait until the others are settled.
        for names in (self.space.searched, self.space.screened_out):
            flips, missing = self.flips(leader, names)
            rivals = [
                flip
                for name, flip in flips.items()
                if flip and flip.recipe.model() not in known and self._competes(flip, leader, name)
            ]
            if rivals or missing:
                break
        return Decision(rivals, missing)

    def _competes(self, flip: Candidate, leader: Candidate, name: str) -> bool:
        """A flip that suppresses more competes only if the concept's verdict is `suppress`."""
        effect = paired_difference(flip, leader, self.rule.objectives[0])
        return name in leader.suppress or verdict_on(name, effect, self.space) == "suppress"

    def _flipped(self, centre: Recipe, name: str) -> Recipe:
        before, space, method = centre.suppress, self.space, None
        mask = tuple(
            c for c in (*space.concepts, *space.screened_out) if (c in before) != (c == name)
        )
        if not set(mask) & set(space.concepts):
            method = space.usual(LINEAR_ERASER)
        elif not set(before) & set(space.concepts):
            layer, method = self._best_method(centre.layer)
            centre = replace(centre, layer=layer)
        return replace(centre.with_mask(mask, method), selection=Choice("mask"))

    def _best_method(self, layer: str) -> tuple[str, Choice]:
        """The method that did best at this layer, or else the first that the space offers."""
        here = [each for each in self.tuned(None) if each.suppress and each.recipe.layer == layer]
        here = [each for each in here if each.recipe.training == self.space.plain] or here
        best = max(here, key=lambda each: each.score(self.rule.objectives[0]), default=None)
        return (
            (layer, best.recipe.edit.method)
            if best and best.recipe.edit
            else self.space.first_method(layer)
        )

    def best_baseline(self, baseline: str) -> Candidate | None:
        finalists, centre = self.finalists(baseline).value, self.best_plain().value
        if baseline == "no_edit" and centre is not None and len(centre.suppress) == 1:
            # Otherwise the edit would get the credit for a layer or head that the search found.
            flips = self.flips(centre).value.values()
            finalists = finalists + [flip for flip in flips if flip and not flip.suppress]
        return self.rule.for_baselines().choose(finalists) or next(iter(finalists), None)

    def chosen(self, baselines: Sequence[str]) -> dict[str | None, tuple[Candidate, Record]]:
        """The winner, under None, and each baseline's best, with the run that is tested."""
        best = [(None, self.winner()), *((name, self.best_baseline(name)) for name in baselines)]
        return {n: (each, self.representative_run(each, n)) for n, each in best if each}

    def representative_run(self, candidate: Candidate, baseline: str | None = None) -> Record:
        """The one of a candidate's reruns that is scored on test and exported."""
        runs = [Candidate((run,)) for run in candidate.runs]
        rule = self.rule_for(baseline)
        best = rule.choose(runs, self.tuned(None))
        return best.runs[0] if best else rule.most_within(candidate.runs)
