"""The search space of weight edits, and the order in which the TPE sampler tries them.

Two cheap edits come first, so that there is soon a model to export. The trained edits follow, and
then each is scaled to fit the constraints. Closed forms fill the trials that are left.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

from cct.core.labels import Role
from cct.core.parameters import Domain, Range, values_of
from cct.records.recipe import Choice, Edit, Recipe
from cct.search.candidates import Candidate
from cct.search.space import Choices, Choose, History, Space
from cct.search.winner import WinnerRule
from cct.sources.whole.sites import TABLE
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.methods.method import SCALE
from cct.workflows.in_place.strengths import better_scale, drift_share, nearest_in, pull_factors
from cct.workflows.in_place.trial.recipe import WeightRecipe, unscaled

FEWEST_TRAININGS, TRIALS_FOR_A_TRAINING = 2, 8
"""At least two edits are trained by gradient descent, and one for every eight trials if more.

They are few because each takes as long as ten or twenty closed-form edits.
"""
FIRST_PULLS = (4.0, 16.0)
"""The first trained edits use these values of `pull`, the weight of the concepts' loss.

Strengths in between are reached by scaling the resulting change of the weights.
"""
CHEAP_FIRST = 2
"""This many edits without training come before the first training."""
SCALES_TRIED = 2
"""An edit is scaled at most this often. The second try corrects the estimate of the first."""


def _middle(domain: Domain) -> Any:
    return domain.middle if isinstance(domain, Range) else domain[len(domain) // 2]


def is_trained(recipe: Recipe) -> bool:
    method = recipe.edit and WEIGHT_METHODS.get(recipe.edit.method.name)
    return bool(method and method.is_trained)


def _scored(history: History) -> list[Candidate]:
    return [Candidate((each,)) for each in history.finished.values() if each.status == "ok"]


@dataclass(frozen=True)
class WeightSpace(Space):
    domains: dict[str, Domain]
    roles: dict[str, Role]
    rule: WinnerRule
    trials: int
    trained_bands: tuple[str, ...]
    """The widest set of layers without the table of tokens, and then the widest with it."""

    def draw(self, choose: Choose) -> WeightRecipe | None:
        name = choose("method", self.domains["method"])
        method = WEIGHT_METHODS[name]
        layer = method.only_site or choose("layer", self.domains["layer"])
        keys = (each.name for each in method.parameters if each.name in self.domains)
        values = {key: choose(key, self.domains[key]) for key in keys}
        mask = tuple(
            concept
            for concept, role in self.roles.items()
            if role == "suppress"
            or (role == "search" and choose(f"suppress/{concept}", [True, False]))
        )
        if not mask:
            return None
        if values.get(SCALE.name) == 1:
            del values[SCALE.name]
        return WeightRecipe(layer=layer, edit=Edit(Choice.of(name, **values), mask))

    @property
    def is_guided(self) -> bool:
        return True

    @property
    def trainings(self) -> int:
        """The number of edits to train."""
        wanted = max(FEWEST_TRAININGS, self.trials // TRIALS_FOR_A_TRAINING)
        return min(self.trials, wanted) if self._methods(trained=True) else 0

    def _methods(self, *, trained: bool) -> list[str]:
        names = values_of(self.domains["method"])
        return [str(name) for name in names if WEIGHT_METHODS[str(name)].is_trained == trained]

    def _usual(self, **fixed: Any) -> Choices:
        """Return the `fixed` hyperparameters, the rest mid-range, and all concepts suppressed."""
        choices, fixed = {}, {SCALE.name: 1.0} | fixed

        def choose(name: str, domain: Domain) -> Any:
            value = fixed.get(name, name.startswith("suppress/") or _middle(domain))
            choices[name] = nearest_in(domain, value) if isinstance(value, float) else value
            return choices[name]

        self.draw(choose)
        return choices

    def _sampled(self, method: str) -> Choices:
        """Leave all choices of a new fit to the sampler, apart from its method and scale."""
        usual = self._usual(method=method)
        return {key: usual[key] for key in ("method", SCALE.name) if key in usual}

    def _bands_to_train(self, history: History) -> tuple[str, ...]:
        """Include the table of tokens if an edit of it alone gains more than it costs in drift."""
        for trial in _scored(history):
            if trial.recipe.layer == TABLE:
                helps = 1 - trial.value("sensitivity") > drift_share(trial, self.rule)
                return (self.trained_bands[-1 if helps else 0],)
        return self.trained_bands

    def _next_trained(self, history: History) -> Choices | None:
        """Propose one of the first trainings, or else the best one again with another pull."""
        methods, bands = self._methods(trained=True), self._bands_to_train(history)
        first = list(product(FIRST_PULLS, methods, bands))[: max(FEWEST_TRAININGS, len(methods))]
        for pull, method, layer in first:
            choices = self._usual(method=method, layer=layer, pull=pull)
            if history.is_new(self.draw(choices.get)):
                return choices
        if any(map(is_trained, history.running)):
            return None
        trained = [c for c in _scored(history) if is_trained(c.recipe)]
        whole = [c for c in trained if c.recipe == unscaled(c.recipe)] or trained
        if not whole:
            return self._sampled(methods[0])
        best = min(whole, key=self.rule.distance)
        draws = best.runs[0].job.draws
        name = WEIGHT_METHODS[draws["method"]].parameter.name
        for factor in pull_factors(best, self.rule):
            choices = draws | {name: nearest_in(self.domains[name], draws[name] * factor)}
            if history.is_new(self.draw(choices.get)):
                return choices
        return self._sampled(draws["method"])

    def _next_scaled(self, history: History) -> Choices | None:
        """Propose an earlier edit at another scale, the least sensitive one first."""
        scored, tries = _scored(history), Counter(map(unscaled, history.started))
        busy = set(map(unscaled, history.running))
        latest = {unscaled(c.recipe): c for c in scored if SCALE.name in self.domains}
        for fit, trial in sorted(latest.items(), key=lambda each: each[1].value("sensitivity")):
            if fit not in busy and tries[fit] <= SCALES_TRIED:
                scale = better_scale(trial, scored, self.rule, self.domains[SCALE.name])
                choices = trial.runs[0].job.draws | {SCALE.name: scale}
                if scale and history.is_new(self.draw(choices.get)):
                    return choices
        return None

    def _closed_forms(self, history: History) -> Iterator[Choices]:
        """Try each method on the widest set of layers, then the first on each set, then sample."""
        methods = self._methods(trained=False)
        # An edit of one site is the quickest, and those that spare a concept fit best if offered.
        methods.sort(
            key=lambda n: (not WEIGHT_METHODS[n].only_site, not WEIGHT_METHODS[n].needs_keep)
        )
        anywhere = [name for name in methods if not WEIGHT_METHODS[name].only_site]
        layers = values_of(self.domains["layer"])
        planned = [*product(methods, self.trained_bands[:1]), *product(anywhere[:1], layers)]
        for method, layer in planned:
            choices = self._usual(method=method, layer=layer)
            if history.is_new(self.draw(choices.get)):
                yield choices
        for method in cycle(anywhere or methods):
            yield self._sampled(method)

    def guide(self, history: History) -> Iterator[Choices | None]:
        closed_forms, has_cheap = self._closed_forms(history), bool(self._methods(trained=False))
        while True:
            started = history.started
            begun = len({unscaled(each) for each in started if is_trained(each)})
            lacking, left = self.trainings - begun, self.trials - len(started)
            is_first = len(started) < CHEAP_FIRST and left > (1 + len(started)) * lacking
            awaits_table = any(each.layer == TABLE for each in history.running)
            # Keep the last few trials of the budget unused until every running gradient-descent
            # trial has its validation scores. Those scores decide whether to spend the trials on
            # a stronger or weaker version of the same edit, which needs no further training.
            awaits_scales = any(map(is_trained, history.running)) and left <= lacking + SCALES_TRIED
            if has_cheap and is_first:
                yield next(closed_forms)
            elif lacking > 0 and (begun < FEWEST_TRAININGS or left <= 2 * lacking):
                yield None if awaits_table else self._next_trained(history)
            elif awaits_scales:
                yield None
            elif scaled := self._next_scaled(history):
                yield scaled
            else:
                yield next(closed_forms) if has_cheap else self._next_trained(history)
