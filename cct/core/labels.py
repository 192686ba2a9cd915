"""The labels of rows: the target, the concepts, and which rows are related."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

MISSING = -1
SMALLEST_SCORED_GROUP = 10
"""Groups with fewer rows are left out of the worst-group accuracy."""

Role = Literal["suppress", "search", "keep"]
TaskKind = Literal["classification", "regression", "none"]
TARGET = "(target)"
"""The target's name where it stands among concepts: in `measurements`, and as one to keep."""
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
    """If true, `values` are bins, and `Labels.measurements` has the raw numbers."""
    has_variants: bool = False
    """If true, `Labels.measurements` says under `pair_key` which rows are variants of one input."""


def pair_key(concept: str) -> str:
    return f"(pairs)/{concept}"


@dataclass(frozen=True, kw_only=True)
class Schema:
    """What the codes in `Labels` stand for."""

    classes: tuple[Value, ...]
    """For a numeric target its quartiles, which form the groups. Without a target there is one."""
    positive: int | None
    """The position of the positive class, where there are two classes."""
    concepts: tuple[Concept, ...]
    task: TaskKind = "classification"
    mean: float = 0.0
    spread: float = 1.0
    """With `mean`, of a numeric target outside test."""
    origin: float = 0.0
    """What was subtracted from a numeric target that lies far from zero. `mean` is without it."""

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
    """The numbers of each continuous concept and of a numeric target, as (rows, columns)."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def numbers(self) -> NDArray[np.float64]:
        """A numeric target's values."""
        return self.measurements[TARGET][:, 0].astype(np.float64)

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
    """Rows in each group (class by concept value), leaving out rows that lack either label.

    Test may hold a class that the model does not know. Its rows are in no group either.
    """
    known = (target != MISSING) & (target < classes) & (concept != MISSING)
    cells = target[known] * values + concept[known]
    return np.bincount(cells, minlength=classes * values).reshape(classes, values)
