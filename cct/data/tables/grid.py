"""Turning the raw rows of a text file or a spreadsheet into a table with named columns."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

from cct.core import limits
from cct.core.errors import InputError, listing
from cct.data.layout import Layout
from cct.data.tables.dialect import fold

Line = tuple[int, list[str]]

TOP_LINES = 100
"""The header and the separator are looked for in this many lines, enough to get past any title."""
CELLS_AT_ONCE = 500_000
"""Cells are packed into Arrow arrays this many at a time, as Python strings take far more memory.
"""


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def count_named(cells: Iterable[str], names: Iterable[str]) -> int:
    return len(set(map(fold, cells)) & set(map(fold, names)))


def usual_width(widths: list[int]) -> int:
    return max(statistics.multimode(widths))


def _find_header(top: list[Line], expected: Sequence[str]) -> int | None:
    """Finds the line that names the most expected columns. Titles and notes may precede it."""
    scores = [(count_named(cells, expected), _filled(cells) > 1) for _, cells in top]
    return scores.index(max(scores)) if max(scores)[0] else None


def _first_full_line(top: list[Line]) -> int:
    usual = Counter(_filled(cells) for _, cells in top).most_common(1)[0][0]
    return next(index for index, (_, cells) in enumerate(top) if _filled(cells) >= usual)


def _given_names(
    top: list[Line], layout: Layout, expected: Sequence[str], where: str
) -> tuple[list[str], int]:
    """Returns the column names for a file without a header, and the index of its first data row."""
    columns = layout.columns or []
    header = _find_header(top, columns)
    if header is not None and 2 * count_named(top[header][1], columns) > len(top[header][1]):
        return top[header][1], header + 1
    widths = [len(cells) for _, cells in top]
    width = usual_width(widths)
    # A file to predict on may lack the target, or have only the columns that the model needs.
    needed = [name for name in columns if count_named([name], expected)]
    without_target = [name for name in columns if fold(name) != fold(layout.target)]
    for names in (columns, without_target, needed):
        if len(names) == width and set(needed) <= set(names):
            return names, widths.index(width)
    raise InputError(
        f"{where} has {width} columns, but `data.columns` names {len(columns)}. "
        "Give one name for each column."
    )


def _regular(lines: Iterable[Line], names: list[str], where: str) -> Iterator[Line]:
    width = len(names)
    named = max((index + 1 for index, name in enumerate(names) if name.strip()), default=0)
    for number, cells in lines:
        if len(cells) != width:
            if len(cells) < named or _filled(cells[width:]):
                raise InputError(
                    f"{where} {number} has {len(cells)} cells, but the table has {width} columns: "
                    f"{listing(cells, 4):.80}. Complete or remove that line, and put quotes "
                    "around any cell that holds the separator."
                )
            cells = (cells + [""] * width)[:width]  # noqa: PLW2901
        yield number, cells


def check_column_count(count: int, file: object) -> None:
    if count > limits.COLUMNS:
        raise InputError(
            f"{file} has {count:,} columns, past the limit of {limits.COLUMNS:,}. "
            "Give wide vectors as `data.kind: features`."
        )


def _as_columns(batch: list[Line]) -> list[pa.Array]:
    columns = zip(*(cells for _, cells in batch), strict=True)
    return [pa.array(cells, pa.large_string()) for cells in columns]


def _frame(
    names: list[str], numbers: list[int], chunks: list[list[pa.Array]], empty: list[tuple[int, int]]
) -> pd.DataFrame:
    """Joins batches of columns into a frame. `empty` holds each empty line's number and width."""
    arrays = (
        pa.chunked_array([c[n] for c in chunks], pa.large_string()) for n in range(len(names))
    )
    columns = {n: pd.array(each, dtype="string[pyarrow]") for n, each in enumerate(arrays)}
    frame = pd.DataFrame(columns, index=pd.Index(numbers, dtype="int64"), copy=False)
    if empty_rows := [number for number, width in empty if width >= min(2, len(names))]:
        frame = frame.reindex(sorted(numbers + empty_rows))
    if len(names) == 1 and numbers:
        frame.attrs["blank_lines"] = sum(not width and n < numbers[-1] for n, width in empty)
    return frame.set_axis(names, axis="columns")


def frame_from_lines(
    lines: Iterable[Line], layout: Layout, expected: Sequence[str], file: str, unit: str
) -> pd.DataFrame:
    """Finds the header, and returns the rows below it as text, indexed by line number.

    `unit` is "line" or "row", for messages. A row of empty cells becomes all NA, and a blank line
    is skipped.
    """
    empty: list[tuple[int, int]] = []

    def filled_lines() -> Iterator[Line]:
        for number, cells in lines:
            if any(map(str.strip, cells)):
                yield number, cells
            else:
                empty.append((number, len(cells)))

    remaining = filled_lines()
    top = list(islice(remaining, TOP_LINES))
    if not top:
        raise InputError(f"{file} is empty. Export it again.")
    if layout.columns is not None:
        names, start = _given_names(top, layout, expected, file)
    else:
        header = _find_header(top, expected)
        header = _first_full_line(top) if header is None else header
        names, start = top[header][1], header + 1
    check_column_count(len(names), file)
    rows = _regular(chain(top[start:], remaining), names, f"{file}, {unit}")
    numbers, chunks = list[int](), list[list[pa.Array]]()
    header_line = top[start - 1][0] if start else 0
    while batch := list(islice(rows, max(1, CELLS_AT_ONCE // len(names)))):
        numbers += [number for number, _ in batch]
        chunks.append(_as_columns(batch))
    return _frame(names, numbers, chunks, [each for each in empty if each[0] > header_line])
