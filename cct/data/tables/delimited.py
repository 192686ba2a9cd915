"""Reading CSV, TSV and other delimited text files."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pandas as pd

from cct.core.errors import InputError
from cct.data.layout import DataFile, Layout
from cct.data.tables.files import open_text
from cct.data.tables.grid import TOP_LINES, Line, count_named, frame_from_lines, usual_width

SEPARATORS = "\t;|,"
LONGEST_CELL = 10_000_000
"""A cell may have this many characters. Python's default of 131,072 refuses long documents."""
EVEN_SHARE = 0.8
"""A space is taken as the separator only if this share of the lines then have equal width.

Prose does not reach that share, while a table with a few title lines does.
"""


def _separator(top: list[str], expected: Sequence[str], columns: Sequence[str]) -> str:
    """Picks the separator that reveals the most expected column names, then the evenest rows."""

    def fit(separator: str) -> tuple[int, float, int]:
        rows = [row for row in csv.reader(top, delimiter=separator, skipinitialspace=True) if row]
        if not rows:
            return 0, 0.0, 0
        names = [*expected, *columns]
        named = max(count_named(row, names) for row in rows)
        widths = [len(row) - (separator == " " and not row[-1]) for row in rows]
        width = usual_width(widths)
        is_whole_header = any(len(row) == 1 and count_named(row, names) for row in rows)
        return named, widths.count(width) / len(rows) * (width > 1 or is_whole_header), width

    fits = {separator: fit(separator)[:2] for separator in SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    # Texts hold spaces too, so a space must do strictly better than every other separator.
    named, share, width = fit(" ")
    suits_columns = not columns or width in (len(columns), len(columns) - 1)
    if share >= EVEN_SHARE and (named > fits[best][0] or (not any(fits[best]) and suits_columns)):
        return " "
    return best if fits[best][1] else ","


def read_delimited(file: DataFile, layout: Layout) -> pd.DataFrame:
    text = open_text(file, layout.encoding)
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    path, top = file.path, list(islice(text, TOP_LINES))
    separator = layout.separator or _separator(top, file.expected, layout.columns or ())
    top_rows = csv.reader(filter(str.strip, top), delimiter=separator)
    marks = usual_width([len(cells) - 1 for cells in top_rows] or [0])

    def hides_rows(written: list[str], cells: list[str]) -> bool:
        """Tells whether a stray quote has swallowed cells or lines that look like whole rows."""
        is_joined = len(written) > 1 or (separator == "\t" and len(cells) <= marks)
        filled = filter(str.strip, written)
        return is_joined and marks > 0 and all(line.count(separator) == marks for line in filled)

    def lines(quoting: Any) -> Iterator[Line]:
        text.seek(0)
        written: list[str] = []

        def remembered() -> Iterator[str]:
            for line in text:
                written.append(line)
                yield line

        reader = csv.reader(
            remembered(), delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting
        )
        number, joined, quotes_separators = 1, [], False
        try:
            for cells in reader:
                has_quote = '"' in written[0]
                if has_quote and hides_rows(written, cells):
                    if separator == "\t":
                        raise csv.Error("it hides a row")
                    joined.append((number, len(written)))
                if has_quote and len(written) == 1 and not quotes_separators:
                    quotes_separators = any(separator in cell for cell in cells)
                yield number, cells
                number = reader.line_num + 1
                written.clear()
        except csv.Error as error:
            raise csv.Error(f"line {number}: a quote is out of place ({error})") from None
        # A stray quotation mark can merge several rows into one cell, so warn about cells that span
        # lines. Skip the warning if the file also quotes a cell that contains the column separator,
        # as in "Paris, France": its writer quotes on purpose, so the line breaks are likely real.
        if joined and not quotes_separators:
            (first, count), others = joined[0], len(joined) - 1
            more = f" The file has {others:,} more like it." if others else ""
            file.warnings.append(
                f"{path}, line {first}: a quote makes one row of {count:,} lines that each look "
                f"like a row. If they are rows, close or remove the quote.{more}"
            )

    try:
        frame = frame_from_lines(lines(csv.QUOTE_MINIMAL), layout, file.expected, str(path), "line")
    except csv.Error as error:
        if separator != "\t":
            raise InputError(
                f"{path}, {error}. Close it, or double it inside a quoted cell."
            ) from None
        # Many tools write tab-separated text without any quoting.
        frame = frame_from_lines(lines(csv.QUOTE_NONE), layout, file.expected, str(path), "line")
    frame.attrs["separator"] = separator
    return frame


def delimited_cells(file: DataFile) -> list[Line]:
    """Splits each line into cells, for a file that may lack a header or vary in width."""
    lines = list(open_text(file, None))
    counts = {each: sum(each in line for line in lines[:TOP_LINES]) for each in SEPARATORS}
    separator = max(counts, key=counts.__getitem__)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        return [(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise InputError(
            f"{file.path}, line {reader.line_num}: a quote is out of place ({error}). Close it, or "
            "double it inside a quoted cell."
        ) from None
