"""Choosing the winner among finalists, their one-concept variations, and eligible baselines."""

from collections.abc import Collection
from dataclasses import replace

from cct.records.recipe import Choice
from cct.search.candidates import Candidate, paired_difference
from cct.search.leaderboard import Leaderboard
from cct.search.reruns import Decision, Request, finalists, rerun
from cct.search.selection import Selection
from cct.workflows.new_head.search.flips import Flips
from cct.workflows.new_head.search.space import HeadSpace
from cct.workflows.new_head.trial.recipe import head_recipe


class HeadSelection(Selection):
    def __init__(self, board: Leaderboard, space: HeadSpace) -> None:
        super().__init__(board)
        self.space, self.flips = space, Flips(board, space)

    def requests(self, tuned: Collection[str | None]) -> list[Request]:
        missing = [request for name in tuned for request in self.finalists(name).missing]
        if None in tuned and "no_edit" in tuned:
            missing += self.other_finalists().missing
        return missing

    def expected_requests(self) -> int:
        effort = self.policy.effort
        for_each = effort.reruns * effort.finalists
        if self.policy.race and effort.reruns:
            for_each = effort.reruns + effort.finalists - 1
        return for_each * len(self.policy.spaces) + effort.reruns * self.rule.searched_concepts

    def judged(self) -> list[Candidate]:
        candidates = (*self.board.tuned(None), *self.finalists(None).value)
        return list({each.recipe.model(): each for each in candidates}.values())

    def _shortlists(self, baseline: str | None) -> list[list[Candidate]]:
        """Rank a baseline's trials in one list, or the search's trials in two.

        The first has the heads with the default training rows and weights, and the second the rest.
        """
        if baseline:
            return [self.board.shortlist(baseline)]
        lists = []
        for is_plain in (True, False):
            trials = [t for t in self.board.tuned(None) if self.space.bracket(t.recipe) == is_plain]
            ranked = self.board.ranked(trials)
            edge = self.rule.at_the_edge(trials)
            if edge and edge not in ranked[: self.policy.effort.finalists]:
                ranked.insert(min(1, self.policy.effort.finalists - 1), edge)
            lists.append(list(dict.fromkeys(ranked)))
        return lists

    def finalists(self, baseline: str | None) -> Decision[list[Candidate]]:
        if not self.policy.effort.reruns:
            return finalists(self.board, baseline, self.board.shortlist(baseline))
        parts = [finalists(self.board, baseline, each) for each in self._shortlists(baseline)]
        return Decision(
            [c for part in parts for c in part.value], [r for part in parts for r in part.missing]
        )

    def winner(self) -> Candidate | None:
        """Return the best model, with an edit or not. All reruns must have finished."""
        centre = self.best_plain().value
        if not self.policy.effort.reruns:
            return centre
        others = self.other_finalists().value
        for baseline in sorted(name for name in self.policy.spaces if name and name != "no_edit"):
            others += [
                c
                for c in self.finalists(baseline).value
                if self.space.lets_win(head_recipe(c.recipe))
            ]
        if not others:
            return centre
        return self.rule.choose([*filter(None, [centre]), *others], self.board.tuned(None))

    def other_finalists(self) -> Decision[list[Candidate]]:
        """List the finalists whose head uses other training rows or weights than the default.

        The best of them is also rerun without suppressing what the best default model leaves in.
        """
        if not self.policy.effort.reruns:
            return Decision([], [])
        centre, missing = self.best_plain()
        others, unfinished = finalists(self.board, None, self._shortlists(None)[1])
        leader = self.rule.choose(others, self.board.tuned(None))
        if missing or unfinished or centre is None or leader is None:
            return Decision(others, missing + unfinished)
        needed = tuple(name for name in leader.suppress if name in centre.suppress)
        if needed == leader.suppress:
            return Decision(others, [])
        recipe = replace(head_recipe(leader.recipe).with_mask(needed), selection=Choice("mask"))
        (trimmed,), missing = rerun(self.board, "confirm", None, [recipe])
        if trimmed is None or not self.rule.is_feasible(trimmed):
            return Decision(others, missing)
        # A finalist that suppresses extra concepts stays only if its gain is significant.
        first, tested = self.rule.objectives[0], len(others)
        kept = [
            each
            for each in others
            if set(each.suppress) <= set(centre.suppress)
            or paired_difference(each, trimmed, first).interval(tested)[0] > 0
        ]
        return Decision([*kept, trimmed], [])

    def best_plain(self) -> Decision[Candidate | None]:
        """Find the best model whose head has the default training rows and weights.

        Each concept's verdict comes from toggling that concept in this model.
        """
        if not self.policy.effort.reruns:
            return Decision(next(iter(self.board.shortlist(None)), None), [])
        pool, missing = finalists(self.board, None, self._shortlists(None)[0])
        if self.space.concepts == self.space.searched:
            unedited = self.finalists("no_edit")
            pool, missing = pool + unedited.value, missing + unedited.missing
        while not missing and (leader := self.rule.choose(pool, self.board.tuned(None))):
            rivals, missing = self.flips.rivals(leader, {each.recipe.model() for each in pool})
            if not (rivals or missing):
                return Decision(leader, [])
            pool = pool + rivals
        return Decision(None, missing)

    def best_baseline(self, baseline: str) -> Candidate | None:
        finalists, centre = self.finalists(baseline).value, self.best_plain().value
        if baseline == "no_edit" and centre is not None and len(centre.suppress) == 1:
            # The baseline also gets the best model with its edit removed. Otherwise the edit would
            # get the credit for a layer or head that the search found.
            flips = self.flips.around(centre).value.values()
            finalists = finalists + [flip for flip in flips if flip and not flip.suppress]
        return self.policy.baseline_rule.choose(finalists) or next(iter(finalists), None)
