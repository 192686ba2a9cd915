"""How a user's files are laid out. A model keeps this, to read more files of the kind."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cct.data.cells import Dialect, fold
from cct.errors import InputError, did_you_mean


@dataclass(frozen=True, kw_only=True)
class Layout:
    kind: str
    target: str
    input: str | None = None
    group: str | None = None
    columns: list[str] | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    root: str | None = None
    """The folder that image paths start at, relative to the table's own."""
    dialect: Dialect = field(default_factory=Dialect)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        return cls(**{**stored, "dialect": Dialect(**stored["dialect"])})


def find_column(columns: Iterable[Any], name: str) -> Any | None:
    """The column called `name`, whatever its letter case and spacing."""
    names = list(columns)
    return name if name in names else next((c for c in names if fold(c) == fold(name)), None)


def require_column(frame: pd.DataFrame, name: str, where: str) -> Any:
    found = find_column(frame.columns, name)
    if found is None:
        raise InputError(f"{where}: {did_you_mean('column', name, frame.columns)}")
    return found
