"""The settings of one weight edit: which layers it changes, its method and its strength."""

from dataclasses import dataclass
from typing import Any, Self

from cct.core.parameters import IN_PLACE
from cct.records.recipe import Choice, Edit, Recipe

WHOLE_MODEL = "all"
_KEYS_OF_NEW_HEADS = ("head", "unlearn", "remedy")
"""Release 0.2 stored these unused parameters with every trial."""


@dataclass(frozen=True, kw_only=True)
class WeightRecipe(Recipe):
    """The settings of one weight edit. The defaults describe the unedited model."""

    layer: str = WHOLE_MODEL

    @property
    def params(self) -> dict[str, Any]:
        params = {"transfer": IN_PLACE, "layer": self.layer}
        if self.edit is None:
            return params
        return params | {"method": self.edit.method.name, **self.edit.method.values}

    def to_json(self) -> dict[str, Any]:
        return self.params | {"suppress": list(self.suppress)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        values = {n: v for n, v in stored.items() if n not in ("transfer", *_KEYS_OF_NEW_HEADS)}
        layer, concepts = values.pop("layer"), tuple(values.pop("suppress"))
        method = values.pop("method", None)
        return cls(layer=layer, edit=method and Edit(Choice.of(method, **values), concepts))


def unscaled(recipe: Recipe) -> Recipe:
    """Return the configuration that is fitted, which its scaled and random copies share."""
    if recipe.edit is None:
        return recipe
    method = recipe.edit.method
    values = {n: value for n, value in method.values.items() if n not in ("scale", "is_random")}
    return recipe.with_mask(recipe.suppress, Choice.of(method.name, **values))


def scaled(recipe: Recipe, scale: float) -> Recipe:
    assert recipe.edit is not None
    method = recipe.edit.method
    return recipe.with_mask(recipe.suppress, Choice.of(method.name, **method.values, scale=scale))
