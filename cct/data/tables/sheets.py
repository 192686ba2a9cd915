"""Reading xlsx workbooks."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from cct.core.errors import InputError, first_line, not_one_of
from cct.data.layout import DataFile, Layout
from cct.data.tables.dialect import place
from cct.data.tables.files import open_bytes
from cct.data.tables.grid import TOP_LINES, Line, count_named, frame_from_lines

UNCALCULATED = "\0formula"
"""Marks a formula cell that has no stored result. No real cell can hold this text."""


def _lines(values: Any, formulas: Any) -> list[Line]:
    """Reads a sheet as rows of text, given one copy with stored results and one with formulas."""
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # Many programs record a sheet's size wrongly.
    cells = [list(row) for row in values.rows]
    rows = [["" if cell.value is None else str(cell.value) for cell in row] for row in cells]
    results = [
        (row, column, cells[row][column])
        for row, typed in enumerate(formulas.rows)
        for column, cell in enumerate(typed)
        if cell.data_type == "f"
    ]
    # Some libraries store 0 for every formula, and ask to have them calculated on opening.
    settings = values.parent.calculation
    are_placeholders = (
        settings and settings.fullCalcOnLoad and all(cell.value == 0 for _, _, cell in results)
    )
    for row, column, cell in results:
        if are_placeholders or (cell.value is None and cell.data_type == "n"):
            rows[row][column] = UNCALCULATED
    while rows and not any(rows[-1]):
        rows.pop()
    width = max(map(len, rows), default=0)
    return [(number, row + [""] * (width - len(row))) for number, row in enumerate(rows, 1)]


def _grids(path: Path, wanted: str | None) -> dict[str, list[Line]]:
    import openpyxl

    with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
        values, formulas = (
            openpyxl.load_workbook(file, read_only=True, data_only=as_values)
            for as_values in (True, False)
        )
        titles = [sheet.title for sheet in values.worksheets]
        if not titles:
            raise InputError(
                f"{path} has no sheet that can be read, as in a Strict Open XML file. Save it as "
                "an ordinary Excel workbook, or as CSV."
            )
        if wanted is not None and wanted not in titles and len(titles) > 1:
            raise not_one_of(f"data.sheet, in {path}", "sheet", wanted, titles)
        chosen = [wanted] if wanted in titles else titles
        return {str(title): _lines(values[title], formulas[title]) for title in chosen}


def sheet_cells(path: Path, wanted: str | None = None) -> dict[str, list[Line]]:
    """Returns the rows of each sheet, or of the `wanted` sheet, keyed by its title."""
    try:
        return _grids(path, wanted)
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise InputError(
            f"{path} is damaged, or is no ordinary {path.suffix} file ({first_line(error)}). Save "
            "it again as an Excel workbook, or as CSV."
        ) from None


def read_sheet(file: DataFile, layout: Layout) -> pd.DataFrame:
    path, expected = file.path, file.expected
    grids = sheet_cells(path, layout.sheet)
    named = {
        title: max((count_named(cells, expected) for _, cells in grid[:TOP_LINES]), default=-1)
        for title, grid in grids.items()
    }
    best = [title for title, count in named.items() if count == max(named.values())]
    if len(best) > 1:
        raise InputError(
            f"{path} has several sheets that could hold the data: {', '.join(best)}. Set "
            "`data.sheet`."
        )
    return frame_from_lines(grids[best[0]], layout, expected, str(path), "row")


def check_calculated(frame: pd.DataFrame, used: Iterable[Any]) -> None:
    """Refuses a spreadsheet formula that has no stored result, in the columns that are used."""
    for column in (frame[name] for name in used):
        if not isinstance(column.dtype, pd.StringDtype):
            continue
        found = column.isin([UNCALCULATED])
        if found.any():
            raise InputError(
                f"{place(column, int(found.argmax()))} is a formula whose value was never "
                "calculated. Open the file in a spreadsheet and save it, or write the values."
            )
