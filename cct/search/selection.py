"""Choosing the models that are scored on test: the winner, and each baseline's best."""

from collections.abc import Collection, Sequence

from cct.records.record import Job, Record
from cct.search.candidates import Candidate
from cct.search.leaderboard import Leaderboard
from cct.search.reruns import Request

Chosen = dict[str | None, tuple[Candidate, Record]]
"""By baseline name: a configuration, and the run of it to score on test. None is the winner."""


class Selection:
    """Chooses the winner and each baseline's best model. Each workflow has a subclass."""

    requests_are = "reruns"
    """What the progress display calls the runs that `requests` asks for."""

    def __init__(self, board: Leaderboard) -> None:
        self.board, self.policy, self.rule = board, board.policy, board.policy.rule

    def requests(self, tuned: Collection[str | None]) -> list[Request]:
        """List the runs still needed to pick the winner and each baseline's best model.

        `tuned` names the baselines whose tuning has ended, with None for the main search.
        """
        raise NotImplementedError

    def expected_requests(self) -> int:
        """Estimate how many runs `requests` will ask for in all."""
        raise NotImplementedError

    def work(self, running: Sequence[tuple[Job, float]]) -> tuple[float, float] | None:
        """Count the work that is done and that which is left, in any unit, if that is possible.

        `running` has jobs with the share of each that is done. Without a count, the time left is
        estimated from the durations of the finished trials.
        """
        return None

    def winner(self) -> Candidate | None:
        raise NotImplementedError

    def best_baseline(self, baseline: str) -> Candidate | None:
        raise NotImplementedError

    def to_beat(self, job: Job) -> float | None:
        """Return a score such that the job is pruned if far behind it, or None for no pruning."""
        return None

    def judged(self) -> list[Candidate]:
        """Return the main search's configurations, each with the runs that it is judged on."""
        return self.board.tuned(None)

    def runners_up(self) -> list[Candidate]:
        """If there is no winner, return the models to offer the user instead."""
        if self.winner() is not None:
            return []
        return [each for each in self.judged() if not each.collapsed and self.rule.broken(each)]

    def chosen(self) -> Chosen:
        best: dict[str | None, Candidate | None] = {None: self.winner()}
        best |= {name: self.best_baseline(name) for name in self.policy.effort.baselines or ()}
        return {name: (each, self._tested_run(each, name)) for name, each in best.items() if each}

    def _tested_run(self, candidate: Candidate, baseline: str | None) -> Record:
        """Pick the one of a candidate's reruns that is scored on test and exported."""
        rule = self.policy.rule_for(baseline)
        best = rule.choose([Candidate((run,)) for run in candidate.runs], self.board.tuned(None))
        return best.runs[0] if best else rule.most_within(candidate.runs)
