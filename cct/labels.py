"""What is known about rows besides their inputs: the target, the concepts and who is related."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

MISSING = -1

Role = Literal["suppress", "search", "keep"]
Value = str | int | float | bool
Codes = NDArray[np.int64]
Measurements = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Concept:
    name: str
    role: Role
    values: tuple[Value, ...]
    reference: int
    """The position in `values` of the value that prototypes are made from."""
    continuous: bool = False
    """If so, `values` are bins, and `Labels` has the numbers too."""


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What the codes in `Labels` stand for."""

    classes: tuple[Value, ...]
    positive: int | None
    """The position of the positive class, where there are two classes."""
    concepts: tuple[Concept, ...]

    def concept(self, name: str) -> Concept:
        return next(concept for concept in self.concepts if concept.name == name)

    def only(self, names: Collection[str]) -> "Schema":
        return replace(self, concepts=tuple(c for c in self.concepts if c.name in names))

    def names(self, *roles: Role) -> tuple[str, ...]:
        """The concepts that have one of `roles`, or all of them, in the spec's order."""
        return tuple(c.name for c in self.concepts if not roles or c.role in roles)


@dataclass(frozen=True)
class Labels:
    """One code a row in each array; `MISSING` where a row has no such label."""

    target: Codes
    concepts: dict[str, Codes]
    units: Codes
    """Rows with one unit are copies or relatives: they are split and resampled together."""
    measurements: dict[str, Measurements] = field(default_factory=dict)
    """Each continuous concept's numbers, as (rows, columns)."""

    def __len__(self) -> int:
        return len(self.target)

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> "Labels":
        concepts = {name: codes[rows] for name, codes in self.concepts.items()}
        measurements = {name: numbers[rows] for name, numbers in self.measurements.items()}
        return Labels(self.target[rows], concepts, self.units[rows], measurements)

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> "Labels":
        first = parts[0]
        return cls(
            np.concatenate([part.target for part in parts]),
            {n: np.concatenate([part.concepts[n] for part in parts]) for n in first.concepts},
            np.concatenate([part.units for part in parts]),
            {
                n: np.concatenate([part.measurements[n] for part in parts])
                for n in first.measurements
            },
        )


def unit_folds(units: Codes, folds: int, seed: int) -> Codes:
    """A fold for each row, such that a unit's rows share theirs."""
    distinct, unit_of_row = np.unique(units, return_inverse=True)
    return np.asarray(np.random.default_rng(seed).permutation(len(distinct))[unit_of_row] % folds)


def contingency(target: Codes, concept: Codes, classes: int, values: int) -> Codes:
    """Rows in each group (class by concept value), leaving out rows that lack either label."""
    known = (target != MISSING) & (concept != MISSING)
    cells = target[known] * values + concept[known]
    return np.bincount(cells, minlength=classes * values).reshape(classes, values)
