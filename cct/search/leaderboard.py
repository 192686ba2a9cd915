"""The finished trials, ranked for the search and for each baseline."""

from collections.abc import Iterable, Sequence

from cct.records.recipe import Recipe
from cct.records.record import Record
from cct.search.candidates import Candidate
from cct.search.policy import Policy

FINALIST_ROUNDS = 3
"""The most rounds of rerunning top trials on new seeds, to find one that meets the constraints.

Further rounds would cost more reruns, for trials that ranked ever lower.
"""

RunKey = tuple[str | None, Recipe, int]
"""A run is identified by its baseline's name, its configuration and its rerun number."""


class Leaderboard:
    """Ranks finished trials. In its methods, `baseline=None` selects the main search's trials."""

    def __init__(self, policy: Policy, records: Iterable[Record] = ()) -> None:
        self.policy = policy
        self.runs: dict[RunKey, Record] = {}
        self._tuned: dict[str | None, list[Candidate]] = {}
        self._shortlists: dict[str | None, list[Candidate]] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        job = record.job
        self.runs[job.baseline, job.recipe.model(), job.replicate] = record
        if not job.replicate and record.status == "ok":
            self._tuned.setdefault(job.baseline, []).append(Candidate((record,)))
            self._shortlists.pop(job.baseline, None)

    def add_own_rows(self, record: Record, figures: dict[str, float]) -> None:
        """Add the exported model's metrics to an old record that lacks them, and rank afresh."""
        record.own_rows.update(figures)
        self._shortlists.clear()

    def tuned(self, baseline: str | None) -> list[Candidate]:
        """Return the successful trials, without the reruns on fresh seeds."""
        return self._tuned.get(baseline, [])

    def ranked(self, trials: Sequence[Candidate], baseline: str | None = None) -> list[Candidate]:
        """Return the best feasible trials, up to the number that could be rerun."""
        most = self.policy.effort.finalists * FINALIST_ROUNDS
        return self.policy.rule_for(baseline).ranked(trials, most)

    def shortlist(self, baseline: str | None) -> list[Candidate]:
        if baseline not in self._shortlists:
            trials = self.tuned(baseline)
            ranked = self.ranked(trials, baseline)
            # A baseline is reported even if none of its trials is feasible.
            self._shortlists[baseline] = ranked or (trials[:1] if baseline else [])
        return self._shortlists[baseline]

    def is_beaten(self, baseline: str | None) -> bool:
        """Whether this baseline's best trial is clearly worse than the main search's best.

        The answer is always False unless adaptive stopping is on.
        """
        race = self.policy.race
        if not (race and baseline and self.shortlist(baseline) and self.shortlist(None)):
            return False
        best, leader = self.shortlist(baseline)[0], self.shortlist(None)[0]
        metric = self.policy.baseline_rule.objectives[0]
        return metric in leader.runs[0].metrics and race.is_behind(best, leader, metric)
