"""The conditional search space. Combinations that cannot work are not in it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

from cct.core.parameters import GATE_PARAMETERS, values_of
from cct.heads import HEADS
from cct.records.recipe import Choice, Edit, Recipe
from cct.records.record import Job, Record
from cct.search.candidates import Candidate
from cct.search.space import Choices, Choose, History
from cct.workflows.new_head.search.warm_start import each_layer, each_method, opening, other_heads
from cct.workflows.new_head.trial.baselines import BASELINES
from cct.workflows.new_head.trial.draw import Draw, MethodDomains, RecipeSpace, method_choice
from cct.workflows.new_head.trial.recipe import HeadRecipe, Training, head_recipe

CHEAP_CHOICES = {"transfer": "source", "selection": "mask"}
"""Each parameter's cheapest value. The others train a second network, or train the head twice."""
COSTLY_TRIES = 2
"""A costly choice gets a second trial, because one may have had a poor learning rate."""


class HeadSpace(RecipeSpace):
    def lets_win(self, baseline: HeadRecipe) -> bool:
        """Whether a baseline may win, because it uses only options that the search may use."""
        training = baseline.training
        return (
            "all" in self.choices("head_rows")
            and self.concepts == self.searched
            and not training.thresholds
            and (not training.balanced or "groups" in self.choices("weighting"))
        )

    def for_baseline(self, baseline: str | None) -> "HeadSpace":
        return replace(self, baseline=baseline)

    def draw(self, choose: Choose) -> HeadRecipe:
        draw = Draw(self, choose)
        return BASELINES[self.baseline].recipe(draw) if self.baseline else self._searched(draw)

    def _searched(self, draw: Draw) -> HeadRecipe:
        training = Training.of(draw.pick("head_rows"), draw.pick("weighting"))
        head = draw.head(class_weight="none") if training.balanced else draw.head()
        layer = draw.pick("layer", list(self.methods))
        gated = [name for name, domains in self.methods[layer].items() if "prototype" in domains]
        may_gate = self.searched and HEADS[head.name].is_differentiable
        selections = self.choices("selection") if may_gate else ["mask"]
        selection = draw.pick("selection", [s for s in selections if s == "mask" or gated])
        recipe = HeadRecipe(
            head=head, layer=layer, transfer=draw.transfer(head, training), training=training
        )
        if selection != "mask":
            gates = Choice.of(selection, **{name: draw.pick(name) for name in GATE_PARAMETERS})
            return replace(recipe, selection=gates, edit=Edit(draw.method(layer, gated), ()))
        mask = tuple(
            name
            for name in self.concepts
            if name not in self.searched or draw.choose(f"suppress/{name}", [False, True])
        )
        edit = Edit(draw.method(layer, list(self.methods[layer])), mask) if mask else None
        return replace(recipe, selection=Choice("mask"), edit=edit)

    @property
    def is_guided(self) -> bool:
        return self.races or not self.baseline

    def guide(self, history: History) -> Iterator[Choices]:
        return chain(opening(self, history), other_heads(self, history))

    def opening_size(self) -> int:
        layer = next(iter(self.methods))
        trials = [*each_layer(self), *each_method(self, layer)]
        return len({self.draw(choices.get) for choices in trials})

    def settled_choices(self, records: Sequence[Record]) -> Choices:
        """With adaptive stopping, fix a parameter at its cheapest value once the rest lose."""
        if not self.races:
            return {}
        trials = [Candidate((each,)) for each in records if each.status == "ok"]
        # One concept is either suppressed or not, so trying both is enough and no gate is learned.
        settled = {"selection": "mask"} if len(self.searched) == 1 else {}
        for name, cheap in CHEAP_CHOICES.items():
            costly = [each for each in trials if each.recipe.params[name] not in (cheap, None)]
            if len(costly) >= COSTLY_TRIES:
                training = head_recipe(costly[0].recipe).training
                alike = [each for each in trials if head_recipe(each.recipe).training == training]
                best = max(alike, key=lambda each: (each.score(self.metric), each not in costly))
                if best not in costly:
                    settled[name] = cheap
        return settled

    def bracket(self, recipe: Recipe) -> bool:
        """Whether the head has the default training rows and weights.

        Such trials are ranked apart from the rest, because each concept's verdict rests on them.
        """
        return head_recipe(recipe).training == self.plain

    def shared_stages(self, job: Job) -> list[Hashable]:
        recipe = head_recipe(job.recipe)
        fit = recipe.fit(self.screened_out)
        stages: list[Hashable] = [] if fit is None else [(job.replicate, fit)]
        if not (recipe.chooses_concepts or recipe.has_own_network):
            stages.append((job.replicate, "probes", recipe.features()))
        return stages

    def first_method(self, layer: str) -> tuple[str, Choice]:
        """Return a layer that can be edited, `layer` if possible, and its first method."""
        layer = layer if layer in self.methods else next(iter(self.methods))
        name, domains = next(iter(self.methods[layer].items()))
        return layer, self.usual(name, domains)

    def usual(self, method: str, domains: MethodDomains | None = None) -> Choice:
        """Return a method with the first value of each of its parameters."""
        values = {key: values_of(each)[0] for key, each in (domains or {}).items()}
        return method_choice(method, values, self.edit_rows(method)[0])

    def fits(self) -> Iterator[tuple[str, str, int]]:
        """Yield each layer and method, with the most times that the search may fit it there."""
        masks = 2 ** len(self.searched) - (len(self.searched) == len(self.concepts))
        for layer, methods in self.methods.items():
            for name, domains in methods.items():
                sizes = [
                    len(values_of(each)) for key, each in domains.items() if key != "prototype"
                ]
                sizes.append(len(self.edit_rows(name)))
                yield layer, name, math.prod(sizes) * (1 if "prototype" in domains else masks)
