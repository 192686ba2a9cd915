"""The interface of a concept's definition. Variants are inputs that differ only in the concept."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from cct.spec.schema import ConceptSpec

Pair = tuple[Any, Any]
"""Two variants, with the concept's first and second value. None stands for the unchanged input."""
PairMaker = Callable[[Any, np.random.Generator], Pair | None]
Opener = Callable[[Any], Any]
"""Opens one row's input, as a PIL image, a text or a vector."""


class Definition:
    modality: ClassVar[str | None] = None
    """The kind of input that it needs, or None for any."""
    value_names: ClassVar[tuple[str, str]] = ("first", "other")
    """Under a new head, the names of the concept's two values."""
    has_variants: ClassVar[bool] = True
    keeps_original: ClassVar[bool] = False
    """Whether each group of variants starts with an unchanged input, whose label they all share."""
    writes_inputs: ClassVar[bool] = False
    """Whether its variants are new inputs, which the bound on ordinary drift does not cover."""
    advice: ClassVar[str] = ""
    """What the user should do if a split has no variants."""

    def __init__(self, name: str, given: ConceptSpec) -> None:
        self.name, self.given = name, given

    def check(self, sample: Sequence[Any]) -> None:
        """Refuse a definition that does not work on these opened inputs."""

    def pair_makers(
        self, opener: Opener, seed: int, rules: int, warnings: list[str]
    ) -> Callable[[str], PairMaker] | None:
        """For a new head: return a function that gives each split's way to pair up a row.

        The result is None if the data has the variants already.
        """
        return None


class ChangedCopy(Definition):
    """Each input has one variant, which `change` makes. Derive from this to add a definition."""

    value_names = ("unchanged", "changed")
    keeps_original = True

    @property
    def identity(self) -> str:
        """A text that differs between definitions which may give different variants."""
        return repr(getattr(self.given, self.given.defined_by))

    def change(self, item: Any, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def as_cell(self, changed: Any, cell: Any, opened: Any) -> Any:
        """Bring a changed input into the form in which the data set holds `cell`."""
        return changed

    def pair_makers(
        self, opener: Opener, seed: int, rules: int, warnings: list[str]
    ) -> Callable[[str], PairMaker]:
        def pair(cell: Any, rng: np.random.Generator) -> Pair:
            opened = opener(cell)
            return None, self.as_cell(self.change(opened, rng), cell, opened)

        return lambda _: pair
