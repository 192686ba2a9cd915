"""How a model with a new head is made: its layer, edit, head and training rows."""

from collections.abc import Collection, Hashable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

from cct.core.parameters import (
    GATE_PARAMETERS,
    INPUT_LAYER,
    MLP_PARAMETERS,
    PARAMETERS,
    TREE_PARAMETERS,
)
from cct.methods import traits_of
from cct.records.recipe import Choice, Edit, Recipe

LINEAR_ERASER = "leace"
"""The method for concepts that screening kept out of the search. It runs after any other."""
NO_SOURCE = "no source"
"""Marks a model that skips the pretrained model and reads the raw input."""


@dataclass(frozen=True)
class Training:
    """How the head is trained. By default: unweighted, on the training split."""

    on_held_out: bool = False
    """Whether the head trains on held-out rows instead of the training split.

    Those are the split that edits are fitted on, and any validation rows that are never scored.
    """
    on_all: bool = False
    """Whether the head trains on training and held-out rows. The final model adds validation."""
    balanced: bool = False
    """Whether rows are weighted so that every group counts the same."""
    thresholds: bool = False
    """Whether a decision threshold is then fitted for each value of a concept."""
    unlearn: tuple[str, ...] = ()
    """The concepts that an adversary keeps out of the network that reads the raw input."""

    @classmethod
    def of(cls, head_rows: str, weighting: str = "none") -> "Training":
        return cls(head_rows == "held_out", head_rows == "all", balanced=weighting == "groups")

    @property
    def params(self) -> dict[str, str]:
        return {
            "head_rows": "all" if self.on_all else "held_out" if self.on_held_out else "train",
            "weighting": "groups" if self.balanced else "none",
        }


class Fit(NamedTuple):
    """What a method is fitted on. Trials for which this is equal share one fitted method."""

    layer: str
    method: Choice
    concepts: tuple[str, ...] | None
    """The concepts to fit on, or None if one fit serves every subset of them."""


# Trial records are saved as flat mappings, in which these names stand for ways to train a head.
_STORED_TRAININGS = {
    None: Training(),
    "group_balanced": Training(balanced=True),
    "retrained_head": Training(on_held_out=True, balanced=True),
    "group_thresholds": Training(thresholds=True),
}
# Saved trial records omit these parameters at these values, which the first release assumed.
_IMPLIED = {"head": "mlp", "trees": None, "leaves": None, "edit_rows": "representative"}


@dataclass(frozen=True, kw_only=True)
class HeadRecipe(Recipe):
    head: Choice
    layer: str = INPUT_LAYER
    transfer: str = NO_SOURCE
    selection: Choice | None = None
    """How the concepts to suppress are chosen. It does not affect the model that results."""
    training: Training = Training()

    @property
    def edits_predictions(self) -> bool:
        return self.edit is not None and traits_of(self.edit.method.name).edits_predictions

    def up_to_the_head(self) -> Self:
        """Return this configuration without its edit, if the edit acts on the head's outputs."""
        return replace(self, edit=None) if self.edits_predictions else self

    @property
    def source_layer(self) -> str | None:
        return None if self.transfer == NO_SOURCE else self.layer

    @property
    def has_own_network(self) -> bool:
        """Whether the model trains a network on the raw input, alone or beside edited features."""
        return self.transfer in (NO_SOURCE, "concat")

    @property
    def prototype(self) -> str | None:
        return self.edit.method.values.get("prototype") if self.edit else None

    def model(self) -> Self:
        return replace(self, selection=None)

    def approach(self) -> Hashable:
        return self.layer, self.fit(), self.transfer, self.suppress, self.training

    def erased_afterwards(self, screened_out: Collection[str]) -> tuple[str, ...]:
        if self.edit is None or self.edits_predictions or self.edit.method.name == LINEAR_ERASER:
            return ()
        return tuple(name for name in self.suppress if name in screened_out)

    def fit(self, screened_out: Collection[str] = ()) -> Fit | None:
        if self.edit is None or self.edits_predictions:
            return None
        method, later = self.edit.method, self.erased_afterwards(screened_out)
        concepts = None if self.prototype else tuple(n for n in self.suppress if n not in later)
        fitted = Choice.of(method.name, **method.values | {"prototype": None})
        return Fit(self.layer, fitted, concepts)

    def features(self) -> "HeadRecipe | tuple[str, Edit | None]":
        """Return a key that is equal for configurations whose heads see the same features."""
        return self.model() if self.has_own_network else (self.layer, self.up_to_the_head().edit)

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter of the space by name, with None for those that do not apply."""
        params: dict[str, Any] = dict.fromkeys(PARAMETERS) | self.head.values
        params |= {"head": self.head.name, **self.training.params}
        if self.source_layer:
            params |= {"layer": self.layer, "transfer": self.transfer}
        if self.edit:
            if traits_of(self.edit.method.name).takes_edit_rows:
                params["edit_rows"] = _IMPLIED["edit_rows"]
            params |= {"method": self.edit.method.name, **self.edit.method.values}
        if self.selection:
            params |= {"selection": self.selection.name, **self.selection.values}
        return params

    def to_json(self) -> dict[str, Any]:
        plain = replace(self.training, unlearn=())
        names = [name for name, training in _STORED_TRAININGS.items() if training == plain]
        flat = {
            name: value
            for name, value in self.params.items()
            if name not in plain.params
            and not (name in _IMPLIED and value in (None, _IMPLIED[name]))
        }
        return flat | {
            "suppress": None if self.chooses_concepts else list(self.suppress),
            "unlearn": list(self.training.unlearn),
            "remedy": names[0] if names else asdict(plain),
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        left = dict(stored)

        def take(*names: str) -> dict[str, Any]:
            return {name: left.pop(name, None) for name in names}

        remedy, unlearn = left.pop("remedy"), tuple(left.pop("unlearn"))
        training = Training(**remedy) if isinstance(remedy, dict) else _STORED_TRAININGS[remedy]
        selection, gates = left.pop("selection"), take(*GATE_PARAMETERS)
        take(*training.params)
        head = Choice.of(
            left.pop("head", None) or "mlp", **take(*{*MLP_PARAMETERS, *TREE_PARAMETERS})
        )
        layer, transfer, method, suppress = take("layer", "transfer", "method", "suppress").values()
        return cls(
            head=head,
            layer=layer or INPUT_LAYER,
            transfer=transfer or NO_SOURCE,
            edit=method and Edit(Choice.of(method, **left), tuple(suppress or ())),
            selection=selection and Choice.of(selection, **gates),
            training=replace(training, unlearn=unlearn),
        )


def head_recipe(recipe: Recipe) -> HeadRecipe:
    """Tell the type checker that a configuration from the shared search is this workflow's."""
    assert isinstance(recipe, HeadRecipe)
    return recipe
