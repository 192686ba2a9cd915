"""The search space of weight edits, and the order of the TPE sampler's first trials."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

from cct.core.labels import Role
from cct.core.parameters import Domain, Range, values_of
from cct.records.recipe import Choice, Edit, Recipe
from cct.search.candidates import Candidate
from cct.search.space import Choices, Choose, History, Space
from cct.search.winner import WinnerRule
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.trial.recipe import WeightRecipe

TRIALS_FOR_EACH_TRAINED = 8
"""One trial in this many trains an edit, which takes as long as some twenty closed-form edits."""
LEAST_STEP, MOST_STEP, STEP_POWER = 1.5, 3.0, 0.75
"""The next trained edit's strength is multiplied by (drift limit / drift) ** `STEP_POWER`.

The power is below 1 because drift, the KL divergence from the original model, grows somewhat faster
than the strength. The factor is clipped: a smaller one would be lost in training's noise, and a
larger one could overshoot.
"""


def _middle(domain: Domain) -> Any:
    return domain.middle if isinstance(domain, Range) else domain[len(domain) // 2]


def is_trained(recipe: Recipe) -> bool:
    method = recipe.edit and WEIGHT_METHODS.get(recipe.edit.method.name)
    return bool(method and method.is_trained)


@dataclass(frozen=True)
class WeightSpace(Space):
    domains: dict[str, Domain]
    roles: dict[str, Role]
    rule: WinnerRule
    trials: int
    trained_bands: tuple[str, ...]
    """The sets of layers on which each trained method is tried first."""

    def draw(self, choose: Choose) -> WeightRecipe | None:
        method = choose("method", self.domains["method"])
        layer, name = choose("layer", self.domains["layer"]), WEIGHT_METHODS[method].parameter.name
        values = {name: choose(name, self.domains[name])} if name in self.domains else {}
        mask = tuple(
            concept
            for concept, role in self.roles.items()
            if role == "suppress"
            or (role == "search" and choose(f"suppress/{concept}", [True, False]))
        )
        if not mask:
            return None
        return WeightRecipe(layer=layer, edit=Edit(Choice.of(method, **values), mask))

    @property
    def is_guided(self) -> bool:
        return True

    def _methods(self, *, trained: bool) -> list[str]:
        names = values_of(self.domains["method"])
        return [str(name) for name in names if WEIGHT_METHODS[str(name)].is_trained == trained]

    def _usual(self, **fixed: Any) -> Choices:
        """Return the `fixed` hyperparameters, the rest mid-range, and all concepts suppressed."""
        choices = {}

        def choose(name: str, domain: Domain) -> Any:
            choices[name] = fixed.get(name, name.startswith("suppress/") or _middle(domain))
            return choices[name]

        self.draw(choose)
        return choices

    def _training_is_due(self, started: list[Recipe]) -> bool:
        """Whether the next trial should train an edit.

        One or two do so at the start. The others come last, to learn from their results.
        """
        count, methods = sum(map(is_trained, started)), self._methods(trained=True)
        lacking = self.trials // TRIALS_FOR_EACH_TRAINED - count
        is_first = count < len(methods) * len(self.trained_bands) or not self._methods(
            trained=False
        )
        return bool(methods) and (is_first or self.trials - len(started) <= lacking)

    def _next_trained(self, history: History) -> Choices | None:
        """Propose the next trained edit.

        Each method is first tried on `trained_bands`. After that, the best trained edit's
        strength is adjusted to bring its drift from the original model near the limit.
        """
        tried = {(recipe.params["method"], recipe.layer) for recipe in history.started}
        methods = self._methods(trained=True)
        for method, layer in product(methods, self.trained_bands):
            if (method, layer) not in tried:
                return self._usual(method=method, layer=layer)
        records = [record for recipe, record in history.finished.items() if is_trained(recipe)]
        if not records:
            return None
        scored = [Candidate((record,)) for record in records if record.status == "ok"]
        if not scored:
            return {"method": methods[0]}
        best = min(scored, key=self.rule.distance)
        draws = best.runs[0].job.draws
        name = WEIGHT_METHODS[draws["method"]].parameter.name
        domain = self.domains[name]
        if isinstance(domain, Range) and not domain.whole:
            room = (self.rule.constraints["drift"].max or 1) / max(1e-9, best.value("drift"))
            step = min(MOST_STEP, max(LEAST_STEP, room**STEP_POWER))
            for factor in (1 / 2, 1 / 4) if self.rule.broken(best) else (step, step**2):
                choices = draws | {name: min(domain.high, max(domain.low, draws[name] * factor))}
                if history.is_new(self.draw(choices.get)):
                    return choices
        return {"method": draws["method"]}

    def guide(self, history: History) -> Iterator[Choices | None]:
        closed_forms = self._methods(trained=False)
        layers = values_of(self.domains["layer"]) if closed_forms else []
        sites = [self._usual(method=closed_forms[0], layer=layer) for layer in layers]
        asks = Counter[int]()
        while True:
            started = history.started
            if self._training_is_due(started):
                yield self._next_trained(history)
            elif new := [each for each in sites if history.is_new(self.draw(each.get))]:
                yield new[0]
            else:  # Rotate through the closed-form methods, moving on after a duplicate proposal.
                turn = len(started) + asks[len(started)]
                asks[len(started)] += 1
                yield {"method": closed_forms[turn % len(closed_forms)]}
