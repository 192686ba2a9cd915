"""Encoding label columns as integers. The mapping is learned once and reused for new rows."""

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
"""Marks a label value that the training data did not have."""
JOINER = " & "
_KEY_JOINER = "\x1f"


@dataclass(frozen=True)
class CodedColumn:
    """Holds a column's sorted distinct values, and each row's index into them."""

    codes: Codes
    keys: list[str]
    values: list[Value]
    merged: list[list[Value]]
    """Lists the sets of spellings, such as `Yes` and `yes`, that were read as one value."""

    def occurring(self, rows: NDArray[np.bool_]) -> list[int]:
        return [int(code) for code in np.unique(self.codes[rows]) if code != MISSING]

    def recoded(self, keys: list[str]) -> Codes:
        """Returns each row's index in `keys`, or `UNSEEN` if its value is not there."""
        return np.array([*positions_in(keys, self.keys, UNSEEN), MISSING])[self.codes]


def quantile_edges(numbers: NDArray[np.float64], bins: int) -> list[float]:
    """Returns the edges of equally full bins. Ties give fewer bins, and NaN is ignored."""
    quantiles = np.nanquantile(numbers, np.arange(1, bins) / bins, method="higher")
    return list(np.unique(quantiles).tolist())


def bin_names(edges: list[float]) -> list[str]:
    inner = [f"{low:g} to <{high:g}" for low, high in pairwise(edges)]
    return [f"<{edges[0]:g}", *inner, f">={edges[-1]:g}"]


def _commonest_spelling(spellings: Counter[Value]) -> Value:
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
    keys, values = list(spellings), [_commonest_spelling(each) for each in spellings.values()]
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
    """Combines several label columns into one. A row that lacks any of them has no label."""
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
    """Records which columns give the target or a concept, and which values were seen."""

    columns: dict[str, list[float] | None]
    """Maps each column to its bin edges, or to None if it is categorical."""
    keys: list[str]
    one_of: bool = False

    def keys_by_column(self) -> dict[str, list[str]]:
        """Returns the known categories of each column. Binned columns are left out."""
        if self.one_of:
            return {}
        parts = [key.split(_KEY_JOINER) for key in self.keys]
        return {
            name: [each[place] for each in parts]
            for place, (name, edges) in enumerate(self.columns.items())
            if edges is None
        }


def _from_one_hot(frame: pd.DataFrame, names: list[str], dialect: Dialect) -> CodedColumn:
    """Decodes one-hot columns. A row with no positive column, or several, has no label."""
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
        return _from_one_hot(frame, list(columns), dialect)
    readings = []
    for name, edges in columns.items():
        reading = read_column(frame[name], edges, dialect)
        if edges is None and class_names and name in class_names:
            reading = replace(reading, values=named_values(reading.values, class_names[name]))
        readings.append(reading)
    return intersect(readings)


def read_measurements(frame: pd.DataFrame, columns: Iterable[str], layout: Layout) -> Measurements:
    """Reads a continuous concept's columns as floats, and centres any that lie far from zero.

    A row with a missing value in one of the columns is NaN in all of them.
    """
    numbers = np.stack([layout.dialect.numbers(frame[name]) for name in columns], axis=1)
    numbers[np.isnan(numbers).any(1)] = np.nan
    if layout.rules > 1:
        numbers -= origin_of(numbers)
    return numbers.astype(np.float32)


def read_units(frame: pd.DataFrame, group: str | None) -> Codes:
    """Gives each row a group id from the column `group`, or a unique id if it has no group.

    Letter case counts in group names, so `aB` is not `Ab`.
    """
    alone = np.arange(len(frame))
    if group is None:
        return alone
    codes, _ = Dialect(exact_labels=True).categories(frame[group])
    return np.where(codes == MISSING, alone + codes.max() + 1, codes)


def joined_units(ties: list[Codes]) -> Codes:
    """Merges several groupings of the rows: rows get one id if any chain of groups links them."""
    count = len(ties[0])
    rows = np.tile(np.arange(count), len(ties))
    firsts = [np.unique(each, return_index=True, return_inverse=True)[1:] for each in ties]
    linked = np.concatenate([first[inverse] for first, inverse in firsts])
    graph = coo_array((np.ones(len(rows)), (rows, linked)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)


def code_target(reading: CodedColumn, coding: Coding) -> Codes:
    """Encodes the target. An unknown class gets an extra index, so it always counts as an error."""
    codes = reading.recoded(coding.keys)
    return np.where(codes == UNSEEN, len(coding.keys), codes)
