"""Reading xlsx workbooks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cct.data.grid import TOP_LINES, Line, count_named, frame_from_lines
from cct.data.layout import Layout
from cct.errors import InputError, not_one_of


def _lines(sheet: Any) -> list[Line]:
    sheet.reset_dimensions()  # Many programs record a sheet's size wrongly.
    rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
    width = max(map(len, rows), default=0)
    return [(number, row + [""] * (width - len(row))) for number, row in enumerate(rows, 1)]


def read_sheet(path: Path, layout: Layout, expected: Sequence[str]) -> pd.DataFrame:
    import openpyxl

    with path.open("rb") as file:
        sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
        asked_for = [sheet for sheet in sheets if sheet.title == layout.sheet]
        if layout.sheet is not None and not asked_for and len(sheets) > 1:
            raise not_one_of(
                f"data.sheet, in {path}", "sheet", layout.sheet, [each.title for each in sheets]
            )
        grids = {sheet.title: _lines(sheet) for sheet in asked_for or sheets}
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
