"""Refusing category values that are ambiguous in a file without types, such as CSV."""

import re

import pandas as pd

from cct.core.errors import InputError
from cct.data.layout import Layout
from cct.data.tables.dialect import fold

_SHORT_CODE = re.compile(r"[A-Z]{2,5}")
_FRACTION = re.compile(r"\d+\.\d*[1-9]0*")
_ANSWERS = {"NA", "NO", "YES", "TRUE", "FALSE"}


def _texts(column: pd.Series, layout: Layout) -> set[str]:
    if layout.rules == 1 or layout.dialect.as_typed:
        return set()
    return {cell.strip() for cell in column.dropna().unique() if isinstance(cell, str)} - {""}


def check_na_is_a_gap(column: pd.Series, layout: Layout) -> None:
    """Refuses `NA` among short codes such as EU, where it may mean a region or a missing value."""
    texts, dialect = _texts(column, layout), layout.dialect
    if "NA" not in texts or "na" in map(fold, (*dialect.missing, *dialect.not_missing)):
        return
    codes = sorted(texts - _ANSWERS)
    if codes and all(map(_SHORT_CODE.fullmatch, codes)) and min(map(len, codes)) == 2:
        raise InputError(
            f"In the column '{column.name}', 'NA' may be a code like '{codes[0]}', or a missing "
            "value. Set `data.not_missing: [NA]` for a code, or `data.missing: [NA]` for a gap."
        )


def check_codes_stay_apart(column: pd.Series, layout: Layout) -> None:
    """Refuses codes such as 250.1 and 250.10, which would be merged as one number.

    A column is taken to hold codes if it also has a value like V45, with a letter and a digit.
    """
    texts = _texts(column, layout)
    if not any(re.search(r"[A-Za-z]\d", text) for text in texts):
        return
    first_spelling: dict[float, str] = {}
    for text in sorted(filter(_FRACTION.fullmatch, texts)):
        other = first_spelling.setdefault(float(text), text)
        if other != text:
            raise InputError(
                f"In the column '{column.name}', '{other}' and '{text}' may be two codes, or one "
                "number. If they differ, give the table as Parquet or as a DataFrame, with that "
                "column as text. If not, spell them alike."
            )
