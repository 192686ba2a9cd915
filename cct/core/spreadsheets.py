"""Writes CSV files whose cells a spreadsheet will not run as formulas."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=@+-]")
_HARMLESS = re.compile(r"[=@+-]+|[+-][\d.,]+%?")


def is_formula(cell: object) -> bool:
    return isinstance(cell, str) and bool(_FORMULA.match(cell)) and not _HARMLESS.fullmatch(cell)


def csv_bytes(frame: pd.DataFrame, *, with_header: bool = True) -> bytes:
    """Write a table as CSV, with an apostrophe before any text that looks like a formula."""

    def as_text(cell: object) -> object:
        return f"'{cell}" if is_formula(cell) else cell

    safe = frame.apply(lambda c: c if pd.api.types.is_numeric_dtype(c) else c.map(as_text))
    return str(safe.rename(columns=as_text).to_csv(index=False, header=with_header)).encode()
