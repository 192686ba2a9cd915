"""The interface of a concept's definition. Variants are inputs that differ only in the concept."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from cct.spec.schema import ConceptSpec

Pair = tuple[Any, Any]
"""Two inputs that differ only in a concept, in the order of its two values.

None stands for the original input, unchanged.
"""
PairMaker = Callable[[Any, np.random.Generator], Pair | None]
Opener = Callable[[Any], Any]
"""Opens one row's input, as a PIL image, a text or a vector."""


class Definition:
    modality: ClassVar[str | None] = None
    """The type of input that this definition needs, such as text, or None if any will do."""
    value_names: ClassVar[tuple[str, str]] = ("first", "other")
    """The names of the concept's two values, in a sweep that trains a new head."""
    has_variants: ClassVar[bool] = True
    keeps_original: ClassVar[bool] = False
    """Whether an input's variants start with the original input, whose label they all share."""
    writes_inputs: ClassVar[bool] = False
    """Whether the concept's variants are newly written inputs, such as filled-in templates.

    The limit on how far outputs may change on the user's own inputs does not cover those.
    """
    advice: ClassVar[str] = ""
    """The advice in the error for a split that has no inputs differing only in the concept."""

    def __init__(self, name: str, given: ConceptSpec) -> None:
        self.name, self.given = name, given

    @classmethod
    def chosen_for(cls, name: str, given: ConceptSpec) -> type["Definition"]:
        """Return the class that handles this concept, which may depend on the key's value."""
        return cls

    def check(self, sample: Sequence[Any]) -> None:
        """Raises an error if the definition fails on a sample of decoded images or texts."""

    def pair_makers(
        self, opener: Opener, seed: int, rules: int, warnings: list[str]
    ) -> Callable[[str], PairMaker] | None:
        """Maps a split's name to a function that turns a row into two variants of its input.

        Only a sweep that trains a new head uses this. Returns None if the data already holds inputs
        that differ only in the concept.
        """
        return None


class ChangedCopy(Definition):
    """A base class for concepts that are defined by comparing each input with a changed copy.

    A subclass implements `change`, which makes the copy.
    """

    value_names = ("unchanged", "changed")
    keeps_original = True

    @property
    def identity(self) -> str:
        """A string for cache keys, which differs whenever the changed copies may differ."""
        return repr(getattr(self.given, self.given.defined_by))

    def change(self, item: Any, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def as_cell(self, changed: Any, cell: Any, opened: Any) -> Any:
        """Converts a changed input to the original's stored format, such as an array or bytes."""
        return changed

    def pair_makers(
        self, opener: Opener, seed: int, rules: int, warnings: list[str]
    ) -> Callable[[str], PairMaker]:
        def pair(cell: Any, rng: np.random.Generator) -> Pair:
            opened = opener(cell)
            return None, self.as_cell(self.change(opened, rng), cell, opened)

        return lambda _: pair
