"""Turning label columns into codes. The values are learned once, and then applied to any rows."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cct.core.labels import MISSING, Codes, Measurements, Value
from cct.data.layout import Layout
from cct.data.precision import origin_of
from cct.data.tables.class_names import named_values
from cct.data.tables.dialect import Dialect, fold, positions_in

UNSEEN = -2
JOINER = " & "
_KEY_JOINER = "\x1f"


@dataclass(frozen=True)
class CodedColumn:
    """The distinct values in some rows, in order, and each row's position among them."""

    codes: Codes
    keys: list[str]
    values: list[Value]
    merged: list[list[Value]]
    """Spellings that were taken for one value."""

    def occurring(self, rows: NDArray[np.bool_]) -> list[int]:
        return [int(code) for code in np.unique(self.codes[rows]) if code != MISSING]

    def recoded(self, keys: list[str]) -> Codes:
        """Positions in `keys`, with `UNSEEN` for a value that is not there."""
        return np.array([*positions_in(keys, self.keys, UNSEEN), MISSING])[self.codes]


def bin_names(edges: list[float]) -> list[str]:
    inner = [f"{low:g} to <{high:g}" for low, high in pairwise(edges)]
    return [f"<{edges[0]:g}", *inner, f">={edges[-1]:g}"]


def _usual(spellings: Counter[Value]) -> Value:
    return max(
        spellings, key=lambda spelling: (spellings[spelling], -len(str(spelling)), str(spelling))
    )


def read_column(column: pd.Series, edges: list[float] | None, dialect: Dialect) -> CodedColumn:
    if edges is not None:
        numbers = dialect.numbers(column)
        codes = np.where(np.isnan(numbers), MISSING, np.digitize(numbers, edges))
        return CodedColumn(
            codes, [str(index) for index in range(len(edges) + 1)], list(bin_names(edges)), []
        )
    codes, spellings = dialect.categories(column)
    keys, values = list(spellings), [_usual(each) for each in spellings.values()]
    are_numbers = not any(isinstance(value, str) for value in values)
    if not are_numbers:
        values = [str(value) for value in values]
    order = sorted(
        range(len(keys)),
        key=lambda index: values[index] if are_numbers else (fold(values[index]), keys[index]),
    )
    return CodedColumn(
        np.array([*np.argsort(order), MISSING], dtype=np.int64)[codes],
        [keys[index] for index in order],
        [values[index] for index in order],
        [list(each) for each in spellings.values() if len(each) > 1],
    )


def intersect(readings: list[CodedColumn]) -> CodedColumn:
    """A row that lacks any part has no value."""
    if len(readings) == 1:
        return readings[0]
    parts = np.stack([reading.codes for reading in readings], axis=1)
    known = (parts != MISSING).all(1)
    combinations, found = np.unique(parts[known], axis=0, return_inverse=True)
    codes = np.full(len(parts), MISSING)
    codes[known] = found.ravel()
    pairs = [list(zip(readings, combination, strict=True)) for combination in combinations]
    return CodedColumn(
        codes,
        [_KEY_JOINER.join(reading.keys[code] for reading, code in pair) for pair in pairs],
        [JOINER.join(str(reading.values[code]) for reading, code in pair) for pair in pairs],
        [spellings for reading in readings for spellings in reading.merged],
    )


@dataclass(frozen=True)
class Coding:
    """How the target or one concept is read from a table."""

    columns: dict[str, list[float] | None]
    """Each column's bin edges, or None for categories."""
    keys: list[str]
    one_of: bool = False

    def keys_by_column(self) -> dict[str, list[str]]:
        """The categories that each column is known to have. Columns of numbers are left out."""
        if self.one_of:
            return {}
        parts = [key.split(_KEY_JOINER) for key in self.keys]
        return {
            name: [each[place] for each in parts]
            for place, (name, edges) in enumerate(self.columns.items())
            if edges is None
        }


def _the_one_set(frame: pd.DataFrame, names: list[str], dialect: Dialect) -> CodedColumn:
    """The name of the column that is above zero. A row with none or several has no value."""
    is_set = np.stack([dialect.numbers(frame[name]) > 0 for name in names], axis=1)
    return CodedColumn(
        np.where(is_set.sum(1) == 1, is_set.argmax(1), MISSING), names, list(names), []
    )


def read_columns(
    frame: pd.DataFrame,
    columns: dict[str, list[float] | None],
    dialect: Dialect,
    *,
    one_of: bool = False,
    class_names: Mapping[str, Sequence[str]] | None = None,
) -> CodedColumn:
    if one_of:
        return _the_one_set(frame, list(columns), dialect)
    readings = []
    for name, edges in columns.items():
        reading = read_column(frame[name], edges, dialect)
        if edges is None and class_names and name in class_names:
            reading = replace(reading, values=named_values(reading.values, class_names[name]))
        readings.append(reading)
    return intersect(readings)


def read_measurements(frame: pd.DataFrame, columns: Iterable[str], layout: Layout) -> Measurements:
    """A concept's numbers, of which only differences count. A row that lacks any is all NaN."""
    numbers = np.stack([layout.dialect.numbers(frame[name]) for name in columns], axis=1)
    numbers[np.isnan(numbers).any(1)] = np.nan
    if layout.rules > 1:
        numbers -= origin_of(numbers)
    return numbers.astype(np.float32)


def read_units(frame: pd.DataFrame, group: str | None) -> Codes:
    """Rows without a group stand alone. Identifiers are compared exactly: `aB` is not `Ab`."""
    alone = np.arange(len(frame))
    if group is None:
        return alone
    codes, _ = Dialect(exact_labels=True).categories(frame[group])
    return np.where(codes == MISSING, alone + codes.max() + 1, codes)


def joined_units(ties: list[Codes]) -> Codes:
    """A unit for each row. Rows share one if any of `ties` joins them, even through other rows."""
    rows = np.tile(np.arange(count := len(ties[0])), len(ties))
    firsts = [np.unique(each, return_index=True, return_inverse=True)[1:] for each in ties]
    linked = np.concatenate([first[inverse] for first, inverse in firsts])
    graph = coo_array((np.ones(len(rows)), (rows, linked)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)


def code_target(reading: CodedColumn, coding: Coding) -> Codes:
    """A class that the model does not know gets a code of its own, and so counts as an error."""
    codes = reading.recoded(coding.keys)
    return np.where(codes == UNSEEN, len(coding.keys), codes)
