"""A trial's configuration, or `Recipe`: one point of the search space, which defines one model."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self


@dataclass(frozen=True)
class Choice:
    """A named option, such as an erasure method or a type of head, with its hyperparameters."""

    name: str
    items: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, name: str, **values: Any) -> "Choice":
        return cls(name, tuple(sorted((k, v) for k, v in values.items() if v is not None)))

    @property
    def values(self) -> dict[str, Any]:
        return dict(self.items)


@dataclass(frozen=True)
class Edit:
    method: Choice
    concepts: tuple[str, ...]
    """The concepts to suppress. Empty if the trial learns which to suppress during training."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that every trial has: a layer and an edit. Each kind of sweep subclasses it."""

    layer: str
    edit: Edit | None = None

    @property
    def suppress(self) -> tuple[str, ...]:
        return self.edit.concepts if self.edit else ()

    @property
    def chooses_concepts(self) -> bool:
        """Whether the concepts to suppress are only known once the trial has run."""
        return self.edit is not None and not self.edit.concepts

    def with_mask(self, concepts: tuple[str, ...], method: Choice | None = None) -> Self:
        """Return a copy that suppresses `concepts`, with `method` or else the current method."""
        if method is None and self.edit is not None:
            method = self.edit.method
        return replace(self, edit=Edit(method, concepts) if method and concepts else None)

    def model(self) -> Self:
        """Drop the settings that do not affect the trained model, so that equivalents are equal."""
        return self

    def approach(self) -> Hashable:
        """Return a key that is equal for configurations which differ only in minor settings."""
        return self

    @property
    def params(self) -> dict[str, Any]:
        """This configuration's hyperparameters, by their names in the spec's `space` section."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        raise NotImplementedError
