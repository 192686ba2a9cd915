"""The `space` section: each entry is one value, a list of choices, or a range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from cct.config import AUTO
from cct.errors import did_you_mean


@dataclass(frozen=True)
class Range:
    """Both ends are included. The values are whole numbers if the ends are."""

    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)


Domain = list[Any] | Range
Check = Callable[[Any], Any]


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"{value!r} is not a name. Give one name or a list of names.")
    return str(value)


def _one_of(*choices: str) -> Check:
    def check(value: Any) -> str:
        if _text(value) not in choices:
            raise ValueError(did_you_mean("value", value, choices))
        return str(value)

    return check


def _number(kind: type[float], least: float) -> Check:
    def check(value: Any) -> float:
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if not (is_number and least <= value < math.inf and kind(value) == value):
            wanted = "a whole number" if kind is int else "a number"
            raise ValueError(f"{value!r} is not {wanted} of {least:g} or more.")
        return kind(value)

    return check


def _size_or_auto(value: Any) -> Any:
    return value if value == AUTO else _number(int, 1)(value)


def _range(given: dict[Any, Any], check: Check) -> Domain:
    for key in given:
        if key not in ("low", "high", "log"):
            raise ValueError(did_you_mean("key", key, ("low", "high", "log")))
    if not {"low", "high"} <= given.keys() or not isinstance(given.get("log", False), bool):
        raise ValueError("a range is written {low: 1, high: 32, log: true}; `log` is optional.")
    low, high = check(given["low"]), check(given["high"])
    if isinstance(low, str) or isinstance(high, str):
        raise ValueError("names have no range. Give one name or a list of names.")
    if low > high:
        raise ValueError(f"the range is empty: low {low:g} is above high {high:g}. Swap them.")
    if given.get("log") and low <= 0:
        raise ValueError("a log range cannot start at 0. Raise `low`, or remove `log`.")
    return [low] if low == high else Range(low, high, given.get("log", False))


def _domain(check: Check) -> PlainValidator:
    def parse(given: Any) -> Domain | None:
        if given is None or isinstance(given, Range):
            return given
        if isinstance(given, dict):
            return _range(given, check)
        if given == []:
            raise ValueError("the list is empty. Give at least one choice, or remove the key.")
        return list(dict.fromkeys(map(check, given if isinstance(given, list) else [given])))

    return PlainValidator(parse)


Entry = Annotated[
    Domain | None, PlainSerializer(lambda entry: vars(entry) if isinstance(entry, Range) else entry)
]


class SpaceSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    method: Annotated[Entry, _domain(_text)] = None
    layer: Annotated[Entry, _domain(_text)] = None
    selection: Annotated[Entry, _domain(_one_of("mask", "gumbel", "gumbel_joint"))] = None
    gate_loss: Annotated[Entry, _domain(_one_of("held_out", "train"))] = None
    gate_every: Annotated[Entry, _domain(_number(int, 1))] = None
    gate_epochs: Annotated[Entry, _domain(_number(int, 1))] = None
    prototype: Annotated[Entry, _domain(_one_of("mean", "median", "mode", "zero"))] = None
    zb: Annotated[Entry, _domain(_size_or_auto)] = None
    tolerance: Annotated[Entry, _domain(_number(float, 0))] = None
    transfer: Annotated[Entry, _domain(_one_of("source", "concat", "network"))] = None
    hidden: Annotated[Entry, _domain(_number(int, 0))] = None
    learning_rate: Annotated[Entry, _domain(_number(float, 1e-12))] = None
    weight_decay: Annotated[Entry, _domain(_number(float, 0))] = None
    class_weight: Annotated[Entry, _domain(_one_of("none", "balanced"))] = None
    epochs: Annotated[Entry, _domain(_number(int, 1))] = None
    batch_size: Annotated[Entry, _domain(_number(int, 1))] = None

    def domain(self, name: str) -> Domain:
        """For a spec whose defaults are filled in."""
        entry: Domain = getattr(self, name)
        return entry

    def choices(self, name: str) -> list[Any]:
        """As `domain`, for the parameters that cannot be a range."""
        entry = self.domain(name)
        assert isinstance(entry, list)
        return entry
