"""Chooses the winner: the edit least sensitive to the concepts that meets the constraints.

If that edit does not clearly beat the original model, the original wins.
"""

from collections.abc import Callable, Collection, Sequence

from cct.metrics import metric_of
from cct.records.baseline_kind import BaselineKind
from cct.records.recipe import Choice, Edit, Recipe
from cct.records.record import Job
from cct.search.candidates import Candidate
from cct.search.leaderboard import Leaderboard
from cct.search.reruns import Request
from cct.search.selection import Selection
from cct.workflows.in_place.methods.method import SCALE
from cct.workflows.in_place.methods.training import PULL
from cct.workflows.in_place.space import WeightSpace, is_trained
from cct.workflows.in_place.strengths import better_scale
from cct.workflows.in_place.trial.recipe import WeightRecipe, scaled, unscaled
from cct.workflows.in_place.trial.weights import FINE_TUNING
from cct.workflows.in_place.workload import Workload

ORIGINAL, RANDOM_EDIT = "original", "random_edit"
BASELINE_KINDS = {
    ORIGINAL: BaselineKind("Original", "The untouched model.", is_untouched=True),
    RANDOM_EDIT: BaselineKind(
        "Random edit", "An edit of the same size at the same sites, in random directions."
    ),
    FINE_TUNING: BaselineKind(
        "Fine-tuning", "All weights of the blocks, trained on the same variants as long as an edit."
    ),
}
LEAST_GAIN = 0.2
"""An edit must remove at least this share of the sensitivity to be worth a changed model."""
TEXT_RATE, IMAGE_RATE = 3e-5, 1e-4
"""The learning rates of the fine-tuning baseline, for text models and for image models.

With a rate of 3e-4, the built-in specs' models changed their outputs on ordinary inputs by more
than the constraint on `drift` allows.
"""
FINE_TUNING_FACTORS = ((1, 1), (1, 1 / 8), (3, 1 / 8), (1 / 3, 1), (3, 1))
"""One pair for each trial of the fine-tuning baseline: factors for its learning rate and `pull`.

`pull` is the weight of the loss that suppresses the concepts. At the same `pull`, fine-tuning
changes a text model's other outputs more than a low-rank edit does, so the second trial lowers it.
"""
FINE_TUNING_TRIALS = 2
"""The fine-tuning baseline's default number of trials. Each costs more than a low-rank edit."""
USUAL_PULL = 2.5
"""The weight of the concepts' loss in the fine-tuning baseline: its searched range's middle.

If the best trial is a trained edit, the baseline takes that trial's weight instead.
"""


class WeightSelection(Selection):
    requests_are = "baselines"

    def __init__(
        self,
        board: Leaderboard,
        space: WeightSpace,
        fine_tuning_steps: int,
        fine_tuning_rate: float,
        workload: Callable[[], Workload],
    ) -> None:
        super().__init__(board)
        self._space, self._workload = space, workload
        self._steps, effort = fine_tuning_steps, board.policy.effort
        self._names = effort.baselines or []
        self._rate = fine_tuning_rate
        self._factors = FINE_TUNING_FACTORS[: effort.baseline_trials or FINE_TUNING_TRIALS]

    def _timed_fine_tunings(self) -> list[Recipe]:
        """Return the recipes of the fine-tuning baselines that cct 0.2 recorded in this sweep.

        That release trained for a number of seconds, not steps, so its runs cannot be repeated and
        are reused. If the user has run more search trials since, they are outdated and left out.
        """
        jobs = [record.job for record in self.board.runs.values()]
        last_searched = max(job.number for job in jobs if job.baseline is None)
        later = (job.recipe for job in jobs if job.number > last_searched)
        return [recipe for recipe in later if "seconds" in recipe.params]

    def _recipes(self, baseline: str) -> list[Recipe]:
        """List a baseline's configurations. Edited baselines copy the best trial's settings."""
        if baseline == ORIGINAL:
            return [WeightRecipe()]
        best = min(self.board.tuned(None), key=self.rule.distance, default=None)
        if best is None or (edit := best.recipe.edit) is None:
            return []
        if baseline == RANDOM_EDIT:
            method = Choice.of(edit.method.name, **edit.method.values, is_random=True)
            return [best.recipe.with_mask(edit.concepts, method)]
        if timed := self._timed_fine_tunings():
            return timed
        pull = edit.method.values.get(PULL.name, USUAL_PULL)
        methods = [
            Choice.of(
                FINE_TUNING,
                rate=self._rate * rate_factor,
                pull=pull * pull_factor,
                steps=self._steps,
            )
            for rate_factor, pull_factor in self._factors
        ]
        recipes: list[Recipe] = [WeightRecipe(edit=Edit(each, edit.concepts)) for each in methods]
        return [*recipes, *self._scaled_down(recipes)]

    def _scaled_down(self, recipes: list[Recipe]) -> list[Recipe]:
        """Scale the best fine-tuning down if it breaks a constraint, as an edit would be."""
        runs = [each for each in self.board.tuned(FINE_TUNING) if each.recipe in recipes]
        has_ended = all((FINE_TUNING, each, 0) in self.board.runs for each in recipes)
        if not (runs and has_ended and SCALE.name in self._space.domains):
            return []
        best = min(runs, key=self.rule.distance)
        scale = better_scale(best, runs, self.rule, self._space.domains[SCALE.name])
        return [scaled(best.recipe, scale)] if scale and scale < 1 else []

    def requests(self, tuned: Collection[str | None]) -> list[Request]:
        wanted = [
            Request(name, recipe, 0, "baseline")
            # The random edit is quick, so it goes last and the slow baselines start sooner.
            for name in sorted(self._names, key=lambda name: name == RANDOM_EDIT)
            if name == ORIGINAL or None in tuned
            for recipe in self._recipes(name)
        ]
        return [each for each in wanted if each.key not in self.board.runs]

    def expected_requests(self) -> int:
        return sum(len(self._factors) if name == FINE_TUNING else 1 for name in self._names)

    def work(self, running: Sequence[tuple[Job, float]]) -> tuple[float, float]:
        workload, done, fitted = self._workload(), 0.0, set[Recipe]()
        for job, share in [*((each.job, 1.0) for each in self.board.runs.values()), *running]:
            fit = unscaled(job.recipe)
            edits = fit not in fitted and is_trained(fit)
            fine_tunings = fit not in fitted and job.baseline == FINE_TUNING
            fitted.add(fit)
            if job.baseline != ORIGINAL:
                done += share * workload.of_trials(1, edits=edits, fine_tunings=fine_tunings)
        # The estimate of the remaining time counts a planned number of slow trials, those that fit
        # an edit by gradient descent. When the search runs out of fast trials to propose, it starts
        # extra slow ones, so their cost is added here as soon as they start.
        unplanned = max(0, sum(map(is_trained, fitted)) - self._space.trainings)
        total = self.work_of_trials() + workload.of_trials(0, edits=unplanned)
        return done, max(0, total - done) + self.work_on_test()

    def work_of_trials(self) -> float:
        return self._workload().of_trials(
            self._space.count(self._space.trials) + self.expected_requests() - 1,
            edits=self._space.trainings,
            fine_tunings=len(self._factors) * (FINE_TUNING in self._names),
        )

    def work_on_test(self) -> float:
        return (1 + len(self._names)) * self._workload().splits["test"]

    def to_beat(self, job: Job) -> float | None:
        # Never stop a trained edit early: scoring it in full costs little beside its training.
        if job.baseline or is_trained(job.recipe) or self.policy.effort.sampler == "grid":
            return None
        if self.rule.objectives != ("sensitivity",):
            return None
        best = self.rule.choose(self.board.tuned(None))
        return best.value("sensitivity") if best else 1.0

    def best_baseline(self, baseline: str) -> Candidate | None:
        recipes = self._recipes(baseline)
        current = [each for each in self.board.tuned(baseline) if each.recipe in recipes]
        return min(current, key=self.rule.distance, default=None)

    def winner(self) -> Candidate | None:
        best = self.rule.choose(self.board.tuned(None))
        original = self.rule.choose(self.board.tuned(ORIGINAL))
        if best is None or original is None:
            return best or original
        metric = self.rule.objectives[0]
        needed = 2 * best.error(metric)
        if not metric_of(metric).higher_is_better:
            needed = max(needed, LEAST_GAIN * original.value(metric))
        return best if best.score(metric) - original.score(metric) > needed else original

    def runners_up(self) -> list[Candidate]:
        winner = self.winner()
        return [] if winner and winner.suppress else self.judged()
