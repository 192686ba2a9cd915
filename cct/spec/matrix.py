"""Expands a spec's `matrix` section into one sweep for each combination of the listed values."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cct.core import limits
from cct.core.errors import InputError
from cct.spec.schema import Spec
from cct.spec.yaml_text import to_yaml
from cct.storage.atomic import safe_name

SEED_AXES = ("search.seed", "data.seed")
SHARED_SECTIONS = ("resources", "store", "name", "matrix", "sizes", "size")

Settings = dict[str, Any]
"""Maps each key that a spec's `matrix` varies to the value, or named option, of one sweep."""


@dataclass(frozen=True)
class Cell:
    settings: Settings
    spec: Spec

    @property
    def folder(self) -> str:
        """Name the sweep's subfolder after its settings, so that adding sweeps never renames it."""
        parts = (
            f"{axis.rpartition('.')[2]}={shown(value)}" for axis, value in self.settings.items()
        )
        return safe_name(",".join(parts))


@dataclass(frozen=True)
class Matrix:
    cells: list[Cell]
    """The sweeps to run. A spec without a `matrix` section gives exactly one."""

    @property
    def is_single(self) -> bool:
        return not self.cells[0].settings

    @property
    def shared(self) -> Spec:
        """Return a spec from which to read the sections that all sweeps share, like `resources`."""
        return self.cells[0].spec


def shown(value: Any) -> str:
    return value if isinstance(value, str) else to_yaml(value, inline=True)


def describe(settings: Settings) -> str:
    return ", ".join(f"{axis} {shown(value)}" for axis, value in settings.items())


def _choices(axis: str, given: Any) -> list[tuple[Any, Mapping[str, Any]]]:
    """List each value on a matrix axis, together with the spec keys that it overrides."""
    choices: list[tuple[Any, Any]] = []
    if isinstance(given, dict):
        choices = [(str(name), changes or {}) for name, changes in given.items()]
    elif isinstance(given, list):
        choices = [(value, {axis: value}) for value in given]
    if not choices or not all(isinstance(changes, dict) for _, changes in choices):
        raise InputError(
            f"matrix.{axis}: give a list of values for this key, or named variants like "
            "{linear: {space.hidden: 0}, mlp: {space.hidden: 64}}."
        )
    if len({shown(value) for value, _ in choices}) < len(choices):
        raise InputError(f"matrix.{axis}: a value is given twice. Remove one.")
    for key in (key for _, changes in choices for key in changes):
        section = str(key).partition(".")[0]
        if section in SHARED_SECTIONS:
            raise InputError(
                f"matrix.{axis}: all sweeps share `{section}`. Set it outside the matrix."
            )
    return choices


def expand(axes: Mapping[str, Any]) -> Iterator[tuple[Settings, dict[str, Any]]]:
    """Yield each combination of axis values with its spec overrides, the last axis fastest."""
    choices = {axis: _choices(axis, given) for axis, given in axes.items() if given is not None}
    count = math.prod(map(len, choices.values()))
    if count > limits.MATRIX_SWEEPS:
        raise InputError(
            f"matrix: its {count:,} sweeps are past the limit of {limits.MATRIX_SWEEPS}. Shorten "
            "an axis, or search it in `space`."
        )
    for combination in itertools.product(*choices.values()):
        settings = {axis: value for axis, (value, _) in zip(choices, combination, strict=True)}
        yield settings, {str(k): v for _, changes in combination for k, v in changes.items()}
