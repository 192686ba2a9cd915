"""Parsing numbers and dates under each regional convention. A text that does not fit gives NaN."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)


def _number_pattern(decimal: str, thousands: str) -> str:
    digits = rf"(?:[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d+)"  # noqa: RUF001
    amount = rf"(?:{digits}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d{{1,3}})?|inf(?:inity)?"
    signed = rf"[$€£¥]? ?(?:{amount}) ?[$€£¥%]?"
    return rf"[-+−]?{signed}|[$€£¥] ?[-−](?:{amount})|{signed}-|\({signed}\)"  # noqa: RUF001


_NUMBER_BY_DECIMAL = {
    decimal: re.compile(_number_pattern(decimal, thousands), re.IGNORECASE)
    for decimal, thousands in (".,", ",.")
}
NUMBER = re.compile("|".join(p.pattern for p in _NUMBER_BY_DECIMAL.values()), re.IGNORECASE)

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[ T,]+\d{1,2}:\d\d.*)?"
_YEAR_LAST = re.compile(rf"(\d{{1,2}})[-/.](\d{{1,2}})[-/.](\d{{4}}|\d\d)({_TIME})")
DATE = re.compile(
    rf"{_YEAR_LAST.pattern}|(?:\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}"
    rf"|\d{{1,2}}[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d{{1,2}},? \d{{4}}){_TIME}",
    re.IGNORECASE,
)


def _number(text: str, decimal: str) -> float:
    if not _NUMBER_BY_DECIMAL[decimal].fullmatch(text):
        return np.nan
    negative = text.lstrip("$€£¥ ")[0] in "-−(" or text[-1] == "-"  # noqa: RUF001
    if "inf" in text.lower():
        return np.inf
    amount = re.sub(rf"[^\d{decimal}eE+-]", "", text).strip("+-").replace(",", ".")
    return -float(amount) if negative else float(amount)


def number_readings(texts: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Parses the texts twice: with `.` and with `,` as the decimal mark."""
    return {mark: np.array([_number(text, mark) for text in texts]) for mark in _NUMBER_BY_DECIMAL}


def _year_first(text: str, day_first: bool) -> str | None:
    parts = _YEAR_LAST.fullmatch(text)
    if not parts:
        return text if DATE.fullmatch(text) else None
    first, second, year, time = parts.groups()
    # A date with dots, such as 01.02.2024, always has the day first.
    day, month = (first, second) if day_first or text[len(first)] == "." else (second, first)
    # Two-digit years from 69 are in the 1900s, as in POSIX `strptime`.
    century = "" if len(year) == 4 else "19" if int(year) >= 69 else "20"
    return f"{century}{year}-{month:0>2}-{day:0>2}{time}" if int(month) <= 12 else None


def date_readings(texts: Sequence[str]) -> dict[bool, NDArray[np.float64]]:
    """Parses the texts as days since 1970 twice: day first (True) and month first (False)."""
    readings = {}
    for day_first in (True, False):
        ordered = pd.Series([_year_first(text, day_first) for text in texts], dtype=object)
        dates = pd.to_datetime(ordered, format="mixed", errors="coerce", utc=True)
        since = (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        readings[day_first] = since.to_numpy(np.float64, na_value=np.nan)
    return readings
