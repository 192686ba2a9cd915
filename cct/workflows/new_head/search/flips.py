"""Flips: a model trained again with one concept switched between suppressed and kept."""

from dataclasses import dataclass, replace

from cct.records.recipe import Choice, Recipe
from cct.search.candidates import Candidate, paired_difference
from cct.search.leaderboard import Leaderboard
from cct.search.reruns import Decision, rerun
from cct.workflows.new_head.search.space import HeadSpace
from cct.workflows.new_head.search.verdicts import verdict_on
from cct.workflows.new_head.trial.recipe import LINEAR_ERASER, HeadRecipe, head_recipe


@dataclass(frozen=True)
class Flips:
    board: Leaderboard
    space: HeadSpace

    def around(
        self, centre: Candidate, names: tuple[str, ...] | None = None
    ) -> Decision[dict[str, Candidate | None]]:
        """Retrain a model on the same seeds once per concept, toggling its suppression."""
        names = (*self.space.searched, *self.space.screened_out) if names is None else names
        names = names if self.board.policy.effort.reruns else ()
        flips, missing = rerun(
            self.board,
            "confirm",
            None,
            (self._flipped(head_recipe(centre.recipe), n) for n in names),
        )
        return Decision(dict(zip(names, flips, strict=True)), missing)

    def _flipped(self, centre: HeadRecipe, name: str) -> HeadRecipe:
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
        """Return `layer` and its best-scoring method, or else a default layer and method."""
        here = [
            each for each in self.board.tuned(None) if each.suppress and each.recipe.layer == layer
        ]
        here = [
            each for each in here if head_recipe(each.recipe).training == self.space.plain
        ] or here
        best = max(
            here, key=lambda each: each.score(self.board.policy.rule.objectives[0]), default=None
        )
        return (
            (layer, best.recipe.edit.method)
            if best and best.recipe.edit
            else self.space.first_method(layer)
        )

    def _competes(self, flip: Candidate, leader: Candidate, name: str) -> bool:
        """Whether a copy of the leader with one concept toggled may replace the leader.

        A copy that suppresses one more concept may do so only if that is shown to help.
        """
        effect = paired_difference(flip, leader, self.board.policy.rule.objectives[0])
        return name in leader.suppress or verdict_on(name, effect, self.space) == "suppress"

    def rivals(self, leader: Candidate, known: set[Recipe]) -> Decision[list[Candidate]]:
        """List the new candidates that differ from the leader in one concept and may replace it."""
        # There may be many screened-out concepts, so they wait until the others are settled.
        for names in (self.space.searched, self.space.screened_out):
            flips, missing = self.around(leader, names)
            rivals = [
                flip
                for name, flip in flips.items()
                if flip and flip.recipe.model() not in known and self._competes(flip, leader, name)
            ]
            if rivals or missing:
                break
        return Decision(rivals, missing)
