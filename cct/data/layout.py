"""Describes how a user's files are laid out. A model stores this to read new files alike."""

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
    """Names the target column, or is empty if the sweep has no target."""
    input: str | None = None
    pair: str | None = None
    """Names the column of the second text, if each input is a pair of texts."""
    group: str | None = None
    weight: str | None = None
    scores: list[str] | None = None
    """Names the columns that hold another model's outputs."""
    folders: list[str] | None = None
    """Names the label that each level of an image folder gives, such as `[domain, class]`."""
    class_names: dict[str, list[str]] | None = None
    """Maps integer label columns to their class names.

    If None, any class names that a data file stores are ignored.
    """
    columns: list[str] | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    root: str | None = None
    """Gives the folder that image paths start at, relative to the table's folder."""
    dialect: Dialect = field(default_factory=Dialect)
    rules: int = 1
    """The version of cct's rules for reading data, kept so that old models read files as before."""

    @property
    def inputs(self) -> list[str]:
        """Names the columns of texts, images or vectors. A table model has no such column."""
        return [name for name in (self.input, self.pair) if name is not None]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        return cls(**{**stored, "dialect": Dialect(**stored["dialect"])})


@dataclass(frozen=True)
class DataFile:
    """Names a file or folder to read, with the options for reading it."""

    path: Path
    expected: Sequence[str] = ()
    """Lists column names that the file should have, which help to find its header row."""
    labels: Path | None = None
    """Names a separate table of labels for a folder's images or an array's rows."""
    root: Path | None = None
    """Names the folder that relative image paths start at."""
    every_row: bool = False
    """If true, rows whose cells are all empty are kept."""
    warnings: list[str] = field(default_factory=list)
    """Collects the warnings that arise while the file is read."""


def find_column(columns: Iterable[Any], name: str) -> Any | None:
    """Finds the column called `name`, ignoring letter case and spacing."""
    names = list(columns)
    return name if name in names else next((c for c in names if fold(c) == fold(name)), None)


def require_column(frame: pd.DataFrame, name: str, where: str) -> Any:
    found = find_column(frame.columns, name)
    if found is None:
        raise InputError(f"{where}: {did_you_mean('column', name, frame.columns)}")
    return found
