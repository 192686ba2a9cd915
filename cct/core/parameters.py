"""Searched parameters, and the values that each may take."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from cct.core.errors import did_you_mean

INPUT_LAYER = "input"
"""The name of the pseudo-layer whose features are the raw input."""
IN_PLACE = "in_place"
"""The value of `space.transfer` that edits the model's weights, and keeps its original head."""
AUTO: Literal["auto"] = "auto"


@dataclass(frozen=True)
class Range:
    """An inclusive range of values, which are integers if its ends are."""

    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)

    @property
    def middle(self) -> float:
        middle = (self.low * self.high) ** 0.5 if self.log else (self.low + self.high) / 2
        return round(middle) if self.whole else middle


Domain = list[Any] | Range


def values_of(domain: Domain) -> list[Any] | range:
    """List a domain's values. A continuous range gives only its low end."""
    if isinstance(domain, Range):
        return range(int(domain.low), int(domain.high) + 1) if domain.whole else [domain.low]
    return domain


@dataclass(frozen=True)
class Parameter:
    """A searched hyperparameter, as a `Suppressor` lists them in `searched`.

    Args:
        name: Its key in the spec's `space`, and its argument of the method's constructor.
        kind: `int`, `float` or `str`.
        default: The values to try if the spec gives none. It is None if they depend on the data.

    >>> Parameter("share", float, [0.5, 1.0]).parse(0.25)
    [0.25]
    """

    name: str
    kind: type
    default: Domain | None = None
    least: float = 0
    words: tuple[str, ...] = ()
    """The strings that are allowed as values. A numeric parameter accepts them beside numbers."""

    def parse(self, given: Any) -> Domain:
        """Parse a value, a list of choices or a range from a spec, or raise `ValueError`."""
        if isinstance(given, Range):
            return given
        if isinstance(given, dict):
            return self._range(given)
        if given == []:
            raise ValueError("the list is empty. Give at least one choice, or remove the key.")
        return list(dict.fromkeys(map(self._value, given if isinstance(given, list) else [given])))

    def _value(self, value: Any) -> Any:
        if value in self.words:
            return value
        if self.kind is str:
            if isinstance(value, bool) or not isinstance(value, str | int):
                raise ValueError(f"{value!r} is not a name. Give one name or a list of names.")
            if self.words:
                raise ValueError(did_you_mean("value", value, self.words))
            return str(value)
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and self.least <= value < math.inf and self.kind(value) == value):
            wanted = "a whole number" if self.kind is int else "a number"
            raise ValueError(f"{value!r} is not {wanted} of {self.least:g} or more.")
        return self.kind(value)

    def _range(self, given: dict[Any, Any]) -> Domain:
        for key in given:
            if key not in ("low", "high", "log"):
                raise ValueError(did_you_mean("key", key, ("low", "high", "log")))
        if not {"low", "high"} <= given.keys() or not isinstance(given.get("log", False), bool):
            raise ValueError("a range is written {low: 1, high: 32, log: true}; `log` is optional.")
        low, high = self._value(given["low"]), self._value(given["high"])
        if isinstance(low, str) or isinstance(high, str):
            raise ValueError("names have no range. Give one name or a list of names.")
        if low > high:
            raise ValueError(f"the range is empty: low {low:g} is above high {high:g}. Swap them.")
        if given.get("log") and low <= 0:
            raise ValueError("a log range cannot start at 0. Raise `low`, or remove `log`.")
        return [low] if low == high else Range(low, high, given.get("log", False))


PROTOTYPES = ("mean", "median", "mode", "zero")
PARAMETERS = {
    parameter.name: parameter
    for parameter in (
        Parameter("layer", str),
        Parameter("transfer", str, words=("source", "concat", "network", IN_PLACE)),
        Parameter("method", str),
        Parameter("selection", str, ["mask", "gumbel"], words=("mask", "gumbel", "gumbel_joint")),
        Parameter("gate_loss", str, ["held_out"], words=("held_out", "train")),
        Parameter("gate_every", int, [5], least=1),
        Parameter("gate_epochs", int, [2], least=1),
        Parameter("prototype", str, list(PROTOTYPES), words=PROTOTYPES),
        Parameter("zb", int, least=1, words=(AUTO,)),
        Parameter("tolerance", float, [0.0, 0.03, 0.1]),
        Parameter("edit_rows", str, words=("representative", "all", "within_class")),
        Parameter("head_rows", str, words=("train", "held_out", "all")),
        Parameter("weighting", str, words=("none", "groups")),
        Parameter("head", str, words=("mlp", "trees", "scores", "none")),
        Parameter("trees", int, [200, 80], least=1),
        Parameter("leaves", int, [8, 24], least=2),
        Parameter("hidden", int),
        Parameter("learning_rate", float, least=1e-12),
        Parameter("weight_decay", float),
        Parameter("class_weight", str, words=("none", "balanced")),
        Parameter("epochs", int, least=1),
        Parameter("batch_size", int, least=1),
    )
}
"""The built-in hyperparameters. A method may declare more in `Suppressor.searched`."""
GATE_PARAMETERS = ("gate_loss", "gate_every", "gate_epochs")
MLP_PARAMETERS = ("hidden", "learning_rate", "weight_decay", "class_weight", "epochs", "batch_size")
TREE_PARAMETERS = ("trees", "leaves", "class_weight")
