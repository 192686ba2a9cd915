"""The options that `cflow` and `cvae` share, and how those left out get their values."""

import math
from dataclasses import dataclass, fields, replace
from typing import ClassVar, TypeVar

from cct.errors import InputError, not_one_of
from cct.suppressors.base import Suppressor
from cct.suppressors.classifiers import RESIDUAL_BLOCKS


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`AdversarialSuppressor`'s options, each with a value."""

    epochs: int
    epoch_steps: int = 50
    batch_size: int = 128
    learning_rate: float
    anneal: bool = True
    adversary_weight: float
    ramp: float = 0.3
    objective: str = "confuse"
    adversaries: int = 3
    adversary: str = "resnet"
    adversary_hidden: int = 64
    adversary_input: str = "encodings"
    adversary_steps: int = 1
    adversary_learning_rate: float = 5e-3
    reinitialise: float = 0.05
    mean_weight: float = 0.0
    keep_weight: float = 1.0


S = TypeVar("S", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class AdversarialSuppressor(Suppressor):
    """An option left at None gets the value that suits pictures, tables or vectors."""

    may_be_zero: ClassVar[tuple[str, ...]] = ("adversary_weight", "mean_weight", "keep_weight")
    fractions: ClassVar[tuple[str, ...]] = ("ramp", "reinitialise")
    choices: ClassVar[dict[str, tuple[str, ...]]] = {
        "objective": ("confuse", "reverse"),
        "adversary": tuple(RESIDUAL_BLOCKS),
        "adversary_input": ("encodings", "null_samples"),
    }

    epochs: int | None = None
    epoch_steps: int | None = None
    """Batches in an epoch, so that a fit costs the same however many rows there are."""
    batch_size: int | None = None
    learning_rate: float | None = None
    anneal: bool = True
    """Warm the model's learning rate up, and lower it along a cosine."""
    adversary_weight: float | None = None
    """The paper's lambda."""
    ramp: float | None = None
    """The share of the fit over which `adversary_weight` rises from 0."""
    objective: str = "confuse"
    """`confuse` pulls the adversaries' guesses to the base rates; `reverse` raises their loss."""
    adversaries: int | None = None
    adversary: str | None = None
    adversary_hidden: int | None = None
    adversary_input: str | None = None
    adversary_steps: int | None = None
    """For each step of the model."""
    adversary_learning_rate: float | None = None
    reinitialise: float | None = None
    """The chance that an adversary starts afresh at the end of an epoch."""
    mean_weight: float | None = None
    """Of the gaps between the means of a concept's values, as a multiple of `adversary_weight`."""
    keep_weight: float = 1.0
    """Of the heads that read the kept concepts, as a multiple of `adversary_weight`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not None:
                self._check(field.name, value)

    def _check(self, name: str, value: float | str) -> None:
        if name in self.choices:
            if value not in self.choices[name]:
                raise not_one_of(name, "choice", value, self.choices[name])
        elif isinstance(value, str) or not math.isfinite(value):
            raise InputError(f"{name} is {value!r}; it must be a finite number.")
        elif name in self.fractions:
            if not 0 <= value <= 1:
                raise InputError(f"{name} is {value}; it must lie between 0 and 1.")
        elif name in self.may_be_zero:
            if value < 0:
                raise InputError(f"{name} is {value}; it must be 0 or more.")
        elif value <= 0 and not isinstance(value, bool):
            raise InputError(f"{name} is {value}; it must be above 0.")

    def _over(self, defaults: S) -> S:
        given = {field.name: getattr(self, field.name) for field in fields(defaults)}
        return replace(defaults, **{name: v for name, v in given.items() if v is not None})
