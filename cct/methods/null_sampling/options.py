"""The options that `cflow` and `cvae` share, and their defaults."""

from dataclasses import dataclass, fields, replace
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from cct.methods.suppressor import BuiltInSuppressor, Fitted


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Holds the options of `AdversarialSuppressor` after the defaults are filled in."""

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
    adapt: bool = False


Fraction = Annotated[float, Field(ge=0, le=1)]
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class AdversarialSuppressor(BuiltInSuppressor[Fitted]):
    """A method that trains against adversaries. Its defaults depend on the kind of input."""

    fit_seconds: ClassVar[float] = 4

    epochs: PositiveInt | None = None
    epoch_steps: PositiveInt | None = None
    """An epoch has this many batches, so that a fit costs the same for any number of rows."""
    batch_size: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    anneal: bool = True
    """Warm the model's learning rate up, and lower it along a cosine."""
    adversary_weight: NonNegativeFloat | None = None
    """The weight of the adversarial term in the loss, which the paper calls lambda."""
    ramp: Fraction | None = None
    """The share of the fit over which `adversary_weight` rises from 0."""
    objective: Literal["confuse", "reverse"] = "confuse"
    """The adversarial loss that the model minimises.

    `confuse` pulls the adversaries' predictions towards the label frequencies, and `reverse` raises
    their cross-entropy.
    """
    adversaries: PositiveInt | None = None
    adversary: Literal["resnet", "mlp"] | None = None
    adversary_hidden: PositiveInt | None = None
    adversary_input: Literal["encodings", "null_samples"] | None = None
    adversary_steps: PositiveInt | None = None
    """The adversaries take this many steps for each step of the model."""
    adversary_learning_rate: PositiveFloat | None = None
    reinitialise: Fraction | None = None
    """The probability that an adversary is reinitialised at the end of an epoch."""
    mean_weight: NonNegativeFloat | None = None
    """The penalty on differences between group means, as a multiple of `adversary_weight`."""
    keep_weight: NonNegativeFloat = 1.0
    """The loss weight for predicting labels to preserve, as a multiple of `adversary_weight`."""
    adapt: bool | None = None
    """Raise `adversary_weight` after each epoch in which the adversaries beat the base rates."""

    def _with_defaults(self, defaults: S) -> S:
        given = {field.name: getattr(self, field.name) for field in fields(defaults)}
        return replace(defaults, **{name: v for name, v in given.items() if v is not None})
