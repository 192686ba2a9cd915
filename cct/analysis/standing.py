"""Where a sweep stands after tuning: the reruns that it still needs, and then its answer.

All here is a function of the records, so an interrupted sweep goes on by asking again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from cct.analysis.candidates import Candidate, paired_difference
from cct.analysis.verdicts import verdict_on
from cct.analysis.winner import WinnerRule
from cct.config import LINEAR_ERASER, Config
from cct.planning.space import Space
from cct.records.record import Phase, Record

FINALIST_ROUNDS = 3
"""If no finalist holds its constraints on fresh seeds, the next best trials get a turn."""


@dataclass(frozen=True)
class Rerun:
    phase: Phase
    baseline: str | None
    config: Config
    replicate: int

    @property
    def identity(self) -> tuple[str | None, Config, int]:
        return self.baseline, self.config.model(), self.replicate


@dataclass
class Standing:
    rule: WinnerRule
    space: Space
    finalist_count: int
    rerun_count: int
    missing: list[Rerun] = field(default_factory=list)
    """What the questions asked so far could not be answered without."""
    _tuned: dict[str | None, list[Candidate]] = field(default_factory=dict)
    _ranked: dict[str | None, list[Candidate]] = field(default_factory=dict)
    _reruns: dict[tuple[str | None, Config, int], Record] = field(default_factory=dict)

    def add(self, record: Record) -> None:
        job = record.job
        if job.replicate:
            self._reruns[job.baseline, job.config.model(), job.replicate] = record
        elif record.status == "ok":
            self.tuned(job.baseline).append(Candidate((record,)))
            self._ranked.pop(job.baseline, None)

    def tuned(self, baseline: str | None) -> list[Candidate]:
        return self._tuned.setdefault(baseline, [])

    def _rerun(self, phase: Phase, baseline: str | None, config: Config) -> Candidate | None:
        """None while a run is missing, and if one failed."""
        wanted = [
            Rerun(phase, baseline, config, replicate)
            for replicate in range(1, self.rerun_count + 1)
        ]
        self.missing += [rerun for rerun in wanted if rerun.identity not in self._reruns]
        runs = [self._reruns[rerun.identity] for rerun in wanted if rerun.identity in self._reruns]
        complete = len(runs) == len(wanted) and all(run.status == "ok" for run in runs)
        return Candidate(tuple(runs)) if complete else None

    def rule_for(self, baseline: str | None) -> WinnerRule:
        return self.rule.for_baselines() if baseline else self.rule

    def shortlist(self, baseline: str | None) -> list[Candidate]:
        if baseline not in self._ranked:
            trials = self.tuned(baseline)
            ranked = self.rule_for(baseline).ranked(trials, self.finalist_count * FINALIST_ROUNDS)
            # A baseline is reported even if it always collapses.
            self._ranked[baseline] = ranked or (trials[:1] if baseline else [])
        return self._ranked[baseline]

    def finalists(self, baseline: str | None) -> list[Candidate]:
        rule, shortlist = self.rule_for(baseline), self.shortlist(baseline)
        if not self.rerun_count:
            return shortlist[:1]
        finalists: list[Candidate] = []
        waiting = len(self.missing)
        for start in range(0, len(shortlist), self.finalist_count):
            batch = shortlist[start : start + self.finalist_count]
            reruns = [
                self._rerun("baseline" if baseline else "finalist", baseline, c.config)
                for c in batch
            ]
            finalists += [rerun for rerun in reruns if rerun is not None]
            if len(self.missing) > waiting or any(map(rule.is_feasible, finalists)):
                break
        return finalists

    def best_baseline(self, baseline: str, winner: Candidate | None = None) -> Candidate | None:
        finalists = self.finalists(baseline)
        if baseline == "no_edit" and winner is not None and len(winner.suppress) == 1:
            # Or the edit would get the credit for a layer or a head that only the search found.
            flips = self.flips(winner).values()
            finalists += [flip for flip in flips if flip and not flip.suppress]
        return self.rule.for_baselines().choose(finalists) or next(iter(finalists), None)

    def winner(self) -> Candidate | None:
        """Flips have run on the finalists' seeds, so they compete with them."""
        waiting = len(self.missing)
        pool = self.finalists(None)
        if not self.rerun_count:
            return next(iter(pool), None)
        if self.space.concepts == self.space.searched:
            pool += self.finalists("no_edit")
        while len(self.missing) == waiting:
            leader = self.rule.choose(pool, self.tuned(None))
            if leader is None:
                return None
            known = {candidate.config.model() for candidate in pool}
            # There may be many screened concepts, so they wait until the others are settled.
            for names in (self.space.searched, self.space.screened_out):
                rivals = [
                    flip
                    for name, flip in self.flips(leader, names).items()
                    if flip
                    and flip.config.model() not in known
                    and self._competes(flip, leader, name)
                ]
                if rivals or len(self.missing) > waiting:
                    break
            else:
                return leader
            pool += rivals
        return None

    def _competes(self, flip: Candidate, leader: Candidate, name: str) -> bool:
        """One that suppresses more must have earned the verdict."""
        effect = paired_difference(flip, leader, self.rule.objectives[0])
        return name in leader.suppress or verdict_on(name, effect, self.space) == "suppress"

    def flips(
        self, centre: Candidate, names: tuple[str, ...] | None = None
    ) -> dict[str, Candidate | None]:
        """`centre` with each `search` concept alone turned the other way, on the same seeds."""
        names = (*self.space.searched, *self.space.screened_out) if names is None else names
        return {
            name: self._rerun("confirm", None, self._flipped(centre.config, name))
            for name in (names if self.rerun_count else ())
        }

    def _flipped(self, centre: Config, name: str) -> Config:
        before, space = centre.suppress or (), self.space
        mask = tuple(
            c for c in (*space.concepts, *space.screened_out) if (c in before) != (c == name)
        )
        if not set(mask) & set(space.concepts):
            centre = replace(centre.with_mask(()), method=LINEAR_ERASER)
        elif not set(before) & set(space.concepts):
            centre = self._best_edit(centre, self.tuned(None))
        return replace(centre.with_mask(mask).model(), selection="mask")

    def _best_edit(self, unedited: Config, trials: Sequence[Candidate]) -> Config:
        """`unedited` with the method, size and prototype that did best at its layer."""
        here = [
            trial for trial in trials if trial.suppress and trial.config.layer == unedited.layer
        ]
        if not here:
            return self.space.first_edit(unedited)
        best = max(here, key=lambda trial: trial.score(self.rule.objectives[0])).config
        return unedited.edited_like(best)

    def chosen(self, baselines: Sequence[str]) -> dict[str | None, tuple[Candidate, Record]]:
        """The winner, under None, and each baseline's best, with the run that stands for it."""
        winner = self.winner()
        best = [(None, winner), *((name, self.best_baseline(name, winner)) for name in baselines)]
        return {n: (each, self.representative_run(each, n)) for n, each in best if each}

    def representative_run(self, candidate: Candidate, baseline: str | None = None) -> Record:
        """The one of a candidate's reruns that is scored on test and exported."""
        runs = [Candidate((run,)) for run in candidate.runs]
        return (self.rule_for(baseline).choose(runs, self.tuned(None)) or runs[0]).runs[0]
