"""Reading the target as class codes, which splitting and group metrics need.

A numeric target is binned into quartiles. Without a target, all rows get one class.
"""

import numpy as np

from cct.core.errors import InputError
from cct.core.labels import TaskKind
from cct.data.codes import CodedColumn, read_columns
from cct.data.gather import RawRows
from cct.data.splits import TEST
from cct.targets import TARGETS

QUANTILES = (0.25, 0.5, 0.75)
"""Quartiles give groups that span the target's range and still hold many rows each."""
ALL_ROWS = "all"


def task_of(rows: RawRows) -> TaskKind:
    return rows.data.task or ("classification" if rows.layout.target else "none")


def target_columns(rows: RawRows) -> dict[str, list[float] | None]:
    """Maps the target's column, if there is one, to its bin edges, or to None for classes."""
    name, target = rows.layout.target, TARGETS[task_of(rows)]
    if not target.is_numeric:
        return {name: None} if target.has_head else {}
    numbers = rows.layout.dialect.numbers(rows.frame[name])[rows.given_split != TEST]
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    if len(distinct) < 2:
        raise InputError(f"data.target: '{name}' has fewer than two values. Name another column.")
    # The lowest bin must not be empty, as it would be where most values are zero.
    edges = np.quantile(numbers, QUANTILES, method="higher").clip(min=distinct[1])
    return {name: np.unique(edges).tolist()}


def read_target(rows: RawRows) -> CodedColumn:
    columns = target_columns(rows)
    if not columns:
        return CodedColumn(np.zeros(len(rows.frame), np.int64), [ALL_ROWS], [ALL_ROWS], [])
    layout = rows.layout
    return read_columns(rows.frame, columns, layout.dialect, class_names=layout.class_names)
