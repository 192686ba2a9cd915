"""Reading any table file as raw rows, for word lists that may lack a header or vary in width."""

import json
from typing import Any

import pandas as pd

from cct.core.errors import InputError, listing
from cct.data.layout import DataFile, Layout
from cct.data.tables.delimited import delimited_cells
from cct.data.tables.files import open_text
from cct.data.tables.formats import explaining_faults, format_of, read_table
from cct.data.tables.grid import Line
from cct.data.tables.sheets import sheet_cells


def _cell(value: Any) -> str:
    return "" if pd.isna(value) else str(value)


def _json_entries(file: DataFile) -> list[Any] | None:
    """Reads a JSON list or mapping as rows. Returns None if the file holds a list of objects."""
    text = open_text(file, None).read()
    try:
        entries = json.loads(text)
    except json.JSONDecodeError:
        entries = [json.loads(line) for line in text.splitlines() if line.strip()]
    if isinstance(entries, dict):
        values = list(entries.values())
        is_wrapped = len(values) == 1 and isinstance(values[0], list)
        entries = values[0] if is_wrapped else list(map(list, entries.items()))
    rows = [each if isinstance(each, list) else [each] for each in entries]
    if any(isinstance(cell, list) for row in rows for cell in row):
        raise InputError(f"{file.path} has lists within lists. Give one list of texts or groups.")
    return None if any(isinstance(cell, dict) for row in rows for cell in row) else rows


def _with_header(file: DataFile) -> list[Line]:
    frame = read_table(file, Layout(kind="table", target=""))
    if not frame.map(pd.api.types.is_scalar).all(axis=None):
        raise InputError(f"{file.path} has lists or objects in its cells. Give one text in each.")
    rows = [list(frame.columns), *frame.to_numpy(object).tolist()]
    return [(number, list(map(_cell, row))) for number, row in enumerate(rows)]


def read_cells(file: DataFile) -> tuple[list[Line], bool | None]:
    """Returns a file's non-empty rows, and whether the first is a header (None if unknown)."""
    has_header: bool | None = None
    with explaining_faults(file.path):
        kind = format_of(file.path).name
        entries = _json_entries(file) if kind == "json" else None
        if kind == "delimited":
            lines = delimited_cells(file)
        elif kind == "sheet":
            sheets = {title: rows for title, rows in sheet_cells(file.path).items() if rows}
            if len(sheets) > 1:
                raise InputError(f"{file.path} has several sheets: {listing(sheets)}. Keep one.")
            lines = next(iter(sheets.values()), [])
        elif entries is not None:
            lines = [(n, list(map(_cell, row))) for n, row in enumerate(entries, 1)]
            has_header = False
        else:
            lines, has_header = _with_header(file), True
    tidied = ((number, [cell.strip() for cell in cells]) for number, cells in lines)
    return [(number, cells) for number, cells in tidied if any(cells)], has_header
