"""The conditional search space. Combinations that cannot work are not in it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cct.core.parameters import GATE_PARAMETERS, Domain, Parameter, values_of
from cct.heads import HEADS
from cct.records.recipe import Choice, Edit, Recipe
from cct.records.record import Job, Record
from cct.search.candidates import Candidate
from cct.search.space import Choices, Choose, History, Space
from cct.workflows.new_head.search.warm_start import each_layer, each_method, opening
from cct.workflows.new_head.trial.baselines import BASELINES
from cct.workflows.new_head.trial.recipe import ADJUST, HeadRecipe, Training, head_recipe

MethodDomains = dict[str, Domain]
"""The domain of each of a method's searched parameters."""
CHEAP_CHOICES = {"transfer": "source", "selection": "mask"}
"""These parameters' other choices train a second network, or train the head twice."""
COSTLY_TRIES = 2
"""A costly choice gets a second trial, because one may have had a poor learning rate."""


def _method(name: str, values: dict[str, Any], rows: str) -> Choice:
    return Choice.of(name, **values, edit_rows=None if rows == "representative" else rows)


@dataclass(frozen=True)
class Draw:
    """One recipe being drawn from a space."""

    space: "HeadSpace"
    choose: Choose

    def pick(self, name: str, domain: Domain | None = None) -> Any:
        whole = self.space.domains[name]
        domain = whole if domain is None else domain
        if isinstance(domain, list) and len(domain) == 1:
            return domain[0]
        # Optuna needs a name of its own for a narrowed domain.
        return self.choose(name if domain == whole else f"{name} in {domain}", domain)

    def head(self, *, differentiable: bool = False, **fixed: Any) -> Choice:
        """If the space has no `differentiable` head, one that must be is an MLP."""
        kinds = self.space.choices("head")
        kinds = [k for k in kinds if HEADS[k].is_differentiable or not differentiable] or ["mlp"]
        names = HEADS[kind := self.pick("head", kinds)].parameters
        return Choice.of(kind, **{n: fixed[n] if n in fixed else self.pick(n) for n in names})

    def transfer(self, head: Choice, training: Training) -> str:
        """A network of its own is slow and is not cross-fitted, so only plain heads get one."""
        has_source = "source" in self.space.choices("transfer")
        if not HEADS[head.name].is_differentiable or (has_source and training != self.space.plain):
            return "source"
        return self.pick("transfer")

    def method(self, layer: str, among: list[str]) -> Choice:
        domains = self.space.methods[layer][name := self.pick("method", among)]
        values = {key: self.pick(key, domain) for key, domain in domains.items()}
        return _method(name, values, "representative" if name == ADJUST else self.pick("edit_rows"))


@dataclass(frozen=True, kw_only=True)
class HeadSpace(Space):
    parameters: dict[str, Parameter]
    """Each with its default for this data."""
    domains: dict[str, Domain]
    methods: dict[str, dict[str, MethodDomains]]
    """The methods that work at each layer."""
    concepts: tuple[str, ...]
    """Those that may be suppressed."""
    searched: tuple[str, ...]
    screened_out: tuple[str, ...] = ()
    """Concepts that no search trial suppresses. Each is only tried on top of the winner."""
    suspects: tuple[str, ...] = ()
    """The concepts that screening takes for shortcuts."""
    baseline: str | None = None
    unit: float = 1.0
    """What the first objective's effects are measured against: 1, or a numeric target's spread."""
    metric: str = "group_balanced_accuracy"
    """The metric by which the first trials pick a layer, and a race drops costly choices."""
    races: bool = False

    def choices(self, name: str) -> list[Any]:
        """The domain of a parameter that cannot be a range."""
        return list(values_of(self.domains[name]))

    @property
    def plain(self) -> Training:
        """How a head is trained when nothing but an edit works against a shortcut."""
        rows, weightings = self.choices("head_rows"), self.choices("weighting")
        return Training.of(
            "train" if "train" in rows else rows[0], "none" if "none" in weightings else "groups"
        )

    def lets_win(self, baseline: HeadRecipe) -> bool:
        """Whether a baseline's model uses nothing that the spec denies the search."""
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
        return opening(self, history)

    def opening_size(self) -> int:
        layer = next(iter(self.methods))
        trials = [*each_layer(self), *each_method(self, layer)]
        return len({self.draw(choices.get) for choices in trials})

    def settled_choices(self, records: Sequence[Record]) -> Choices:
        """In a race, fix a parameter at its cheap choice once its costly ones have lost."""
        if not self.races:
            return {}
        trials = [Candidate((each,)) for each in records if each.status == "ok"]
        # With one concept there are two masks, and gates have nothing to find.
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
        """Plainly trained heads compete among themselves, because the verdicts rest on them."""
        return head_recipe(recipe).training == self.plain

    def shared_stages(self, job: Job) -> list[Hashable]:
        recipe = head_recipe(job.recipe)
        fit = recipe.fit(self.screened_out)
        stages: list[Hashable] = [] if fit is None else [(job.replicate, fit)]
        if not (recipe.chooses_concepts or recipe.has_own_network):
            stages.append((job.replicate, "probes", recipe.features()))
        return stages

    def first_method(self, layer: str) -> tuple[str, Choice]:
        """A layer that can be edited, `layer` if possible, and its first method."""
        layer = layer if layer in self.methods else next(iter(self.methods))
        name, domains = next(iter(self.methods[layer].items()))
        return layer, self.usual(name, domains)

    def usual(self, method: str, domains: MethodDomains | None = None) -> Choice:
        """A method with the first value of each of its parameters."""
        values = {key: values_of(each)[0] for key, each in (domains or {}).items()}
        return _method(
            method, values, "representative" if method == ADJUST else self.choices("edit_rows")[0]
        )

    def fits(self) -> Iterator[tuple[str, str, int]]:
        """The most fits that the search can need, by layer and method."""
        masks = 2 ** len(self.searched) - (len(self.searched) == len(self.concepts))
        for layer, methods in self.methods.items():
            for name, domains in methods.items():
                sizes = [
                    len(values_of(each)) for key, each in domains.items() if key != "prototype"
                ]
                sizes.append(1 if name == ADJUST else len(self.choices("edit_rows")))
                yield layer, name, math.prod(sizes) * (1 if "prototype" in domains else masks)
