"""Reading CSV and its relatives."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from cct.data.files import open_text
from cct.data.grid import TOP_LINES, Line, count_named, frame_from_lines, usual_width
from cct.data.layout import Layout
from cct.errors import InputError

SEPARATORS = "\t;|,"
LONGEST_CELL = 10_000_000


def _separator(top: list[str], expected: Sequence[str]) -> str:
    """The one that lays bare the expected names, and then gives most lines the same width."""

    def fit(separator: str) -> tuple[int, float]:
        rows = [row for row in csv.reader(top, delimiter=separator, skipinitialspace=True) if row]
        if not rows:
            return 0, 0.0
        named = max(count_named(row, expected) for row in rows)
        widths = list(map(len, rows))
        width = usual_width(widths)
        is_whole_header = any(len(row) == 1 and count_named(row, expected) for row in rows)
        return named, widths.count(width) / len(rows) * (width > 1 or is_whole_header)

    fits = {separator: fit(separator) for separator in SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][1] else ","


def read_delimited(path: Path, layout: Layout, expected: Sequence[str]) -> pd.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    text = open_text(path, layout.encoding)
    top = list(islice(text, TOP_LINES))
    separator = layout.separator or _separator(top, [*expected, *(layout.columns or ())])

    def lines(quoting: Any) -> Iterator[Line]:
        text.seek(0)
        reader = csv.reader(
            text, delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting
        )
        number = 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise csv.Error(f"line {number}: a quote is out of place ({error})") from None

    try:
        frame = frame_from_lines(lines(csv.QUOTE_MINIMAL), layout, expected, str(path), "line")
        frame.attrs["separator"] = separator
        return frame
    except csv.Error as error:
        if separator == "\t":  # Many tools write tab-separated text without any quoting.
            return frame_from_lines(lines(csv.QUOTE_NONE), layout, expected, str(path), "line")
        raise InputError(f"{path}, {error}. Close it, or double it inside a quoted cell.") from None
