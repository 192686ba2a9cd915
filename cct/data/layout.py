"""How a user's files are laid out. A model stores this, to read new files alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cct.core.errors import InputError, did_you_mean
from cct.data.tables.dialect import Dialect, fold


@dataclass(frozen=True, kw_only=True)
class Layout:
    kind: str
    target: str
    """Empty if there is none."""
    input: str | None = None
    pair: str | None = None
    """The column of each row's second text."""
    group: str | None = None
    folders: list[str] | None = None
    """The column that each level of an image folder stands for."""
    class_names: dict[str, list[str]] | None = None
    """The names of some columns' codes. None ignores the names that files carry."""
    columns: list[str] | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    root: str | None = None
    """The folder that image paths start at, relative to the table's own."""
    dialect: Dialect = field(default_factory=Dialect)
    rules: int = 1
    """The spec's `data.rules`."""

    @property
    def inputs(self) -> list[str]:
        """Empty for a table."""
        return [name for name in (self.input, self.pair) if name is not None]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        return cls(**{**stored, "dialect": Dialect(**stored["dialect"])})


@dataclass(frozen=True)
class DataFile:
    """A file or folder to read."""

    path: Path
    expected: Sequence[str] = ()
    """Column names, which help to find the header."""
    labels: Path | None = None
    """A table with more columns, for a folder's images or an array's rows."""
    root: Path | None = None
    """The folder that image paths start at."""
    every_row: bool = False
    """Whether rows of empty cells in text files and sheets are kept."""
    warnings: list[str] = field(default_factory=list)
    """Readers add to this list."""


def find_column(columns: Iterable[Any], name: str) -> Any | None:
    """The column called `name`, whatever its letter case and spacing."""
    names = list(columns)
    return name if name in names else next((c for c in names if fold(c) == fold(name)), None)


def require_column(frame: pd.DataFrame, name: str, where: str) -> Any:
    found = find_column(frame.columns, name)
    if found is None:
        raise InputError(f"{where}: {did_you_mean('column', name, frame.columns)}")
    return found
