"""The labels of rows: the target, the concepts, and which rows are related."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

MISSING = -1
SMALLEST_SCORED_GROUP = 10
"""Smaller groups are left out of worst-group metrics, because their noise would dominate."""

Role = Literal["suppress", "search", "keep"]
TaskKind = Literal["classification", "regression", "none"]
TARGET = "(target)"
"""The name that stands for the target wherever it is listed among the concepts."""
WEIGHT = "(weight)"
"""The name under which `Labels.measurements` holds the rows' sample weights."""

Value = str | int | float | bool
Codes = NDArray[np.int64]
Measurements = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True)
class Concept:
    name: str
    role: Role
    values: tuple[Value, ...]
    reference: int
    """The index in `values` of the reference value, which an edit can make every row resemble."""
    continuous: bool = False
    """If true, `values` are bins, and `Labels.measurements` has the raw numbers."""
    has_variants: bool = False
    """Whether some rows are variants of one input that differ only in this concept."""


def pair_key(concept: str) -> str:
    return f"(pairs)/{concept}"


@dataclass(frozen=True, kw_only=True)
class Schema:
    """Describes the classes and concept values that the integer codes in `Labels` stand for."""

    classes: tuple[Value, ...]
    """The target's classes: quartiles for a numeric target, and one class if there is no target."""
    positive: int | None
    """The position of the positive class, where there are two classes."""
    concepts: tuple[Concept, ...]
    task: TaskKind = "classification"
    mean: float = 0.0
    spread: float = 1.0
    """A numeric target's standard deviation. Like `mean`, it leaves out the test rows."""
    origin: float = 0.0
    """The offset subtracted from a numeric target that lies far from zero, before taking `mean`."""

    def concept(self, name: str) -> Concept:
        return next(concept for concept in self.concepts if concept.name == name)

    def only(self, names: Collection[str]) -> "Schema":
        return replace(self, concepts=tuple(c for c in self.concepts if c.name in names))

    def names(self, *roles: Role) -> tuple[str, ...]:
        """List the concepts that have one of `roles`, or all of them, in the spec's order."""
        return tuple(c.name for c in self.concepts if not roles or c.role in roles)


@dataclass(frozen=True)
class Labels:
    """The labels of some rows, as integer codes. `MISSING` marks a row that lacks a label."""

    target: Codes
    concepts: dict[str, Codes]
    units: Codes
    """Each row's cluster of duplicates or related rows, which are split and resampled together."""
    measurements: dict[str, Measurements] = field(default_factory=dict)
    """Each continuous concept's and a numeric target's values, of shape (rows, columns)."""

    def __len__(self) -> int:
        return len(self.target)

    @property
    def numbers(self) -> NDArray[np.float64]:
        return self.measurements[TARGET][:, 0].astype(np.float64)

    @property
    def weights(self) -> NDArray[np.float64] | None:
        """The rows' sample weights, scaled to a mean of 1, or None if the data has none."""
        if WEIGHT not in self.measurements:
            return None
        given = self.measurements[WEIGHT][:, 0].astype(np.float64)
        return given / given.mean()

    def drawn_by_weight(self) -> Codes:
        """Pick rows in proportion to their weights, for a fit that cannot take weights."""
        if (weights := self.weights) is None:
            return np.arange(len(self))
        return np.searchsorted(weights.cumsum(), np.arange(len(self)) + 0.5)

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
    """Assign each row to a cross-validation fold, keeping related rows in the same fold."""
    distinct, unit_of_row = np.unique(units, return_inverse=True)
    return np.asarray(np.random.default_rng(seed).permutation(len(distinct))[unit_of_row] % folds)


def contingency(target: Codes, concept: Codes, classes: int, values: int) -> Codes:
    """Count the rows by class and concept value, skipping missing labels and unknown classes."""
    known = (target != MISSING) & (target < classes) & (concept != MISSING)
    cells = target[known] * values + concept[known]
    return np.bincount(cells, minlength=classes * values).reshape(classes, values)
