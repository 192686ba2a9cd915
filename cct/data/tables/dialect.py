"""Parsing a table's cells as numbers, dates, categories or missing values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from cct.core.errors import InputError
from cct.core.labels import MISSING, Codes, Value
from cct.data.tables.parsers import DATE, NUMBER, PLAIN_NUMBER, date_readings, number_readings

ColumnType = Literal["number", "date", "category", "identifier"]
"""An identifier column is read like a category, but a model neither learns nor stores its values.
"""
TYPED = "typed"
"""A frame's `attrs` is true under this key if its file format has column types, as Parquet has."""

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
MISSING_WORDS = ("", "?", "na", "n/a", "nan", "null", "<na>", *SPREADSHEET_ERRORS)
MOSTLY = 0.9
"""A text column is numbers or dates if this share of its cells parse, and the rest are errors.

A lower share would refuse real categories, and a higher one would hide typos as categories.
"""
FEW_NUMBERS = 12
"""A column with at most this many distinct numbers may be categories, like months or `1, 2, 3+`."""
FEW_WORDS = 3
"""Up to this many distinct words among numbers, such as `unknown`, leave the column numeric.

Such words are usually markers for missing values, and a file seldom has more than a few.
"""
SAMPLED_CELLS = 2000
"""A column's type is inferred from about this many cells, because parsing them all is slow."""


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).replace("\0", "").split())


def fold(name: object) -> str:
    """Normalises a column name's case, spacing and Unicode form, for comparison."""
    return tidy(str(name)).casefold()


def place(column: pd.Series, position: int) -> str:
    """Describes a cell by its file, line and column, for an error message."""
    label = column.index[position]
    row = f"{label[0]} {label[1]}" if isinstance(label, tuple) else f"row {label}"
    return f"{row}, column '{column.name}'"


def label_value(cell: Any) -> Value:
    """Converts a cell to a label: a trimmed text, or a number without a needless `.0`."""
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | np.integer):
        return int(cell)
    if isinstance(cell, float | np.floating):
        cell = str(cell)
    text = " ".join(unicodedata.normalize("NFC", str(cell)).replace("\0", "").split())
    if not PLAIN_NUMBER.fullmatch(text):
        return text
    if re.fullmatch(r"[-+]?\d{1,18}", text):
        return int(text)
    number = float(text)
    if text.lstrip("+-").isdigit() or not np.isfinite(number):
        return text  # A float cannot hold this number exactly.
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


_SAME_TRUTH = {"true": "1", "false": "0", "1": "true", "0": "false"}


def positions_in(keys: Sequence[str], wanted: Iterable[str], otherwise: int) -> list[int]:
    """Returns the index in `keys` of each wanted label. True matches 1, and False matches 0."""
    position = {key: index for index, key in enumerate(keys)}
    truths = {key.casefold(): index for key, index in position.items()}
    if not (truths.keys() <= {"true", "false"} or truths.keys() <= {"1", "0"}):
        truths = {}
    return [
        position.get(key, truths.get(_SAME_TRUTH.get(key.casefold(), ""), otherwise))
        for key in wanted
    ]


def _distinct(column: pd.Series) -> tuple[Codes, list[Any]]:
    try:
        codes, cells = pd.factorize(column)
    except TypeError:
        raise InputError(
            f"Column '{column.name}' holds lists or objects. Leave it out with `data.drop`, "
            "or, if these are the vectors, use `data.kind: features`."
        ) from None
    return codes, cells.tolist()


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """Holds a file's conventions for missing values, numbers and dates, and parses cells by them.

    `decimal` and `day_first` apply only where the cells are ambiguous.
    """

    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    exact_labels: bool = False
    decimal: str | None = None
    day_first: bool | None = None
    semicolons: bool = False
    """Is true for a semicolon-separated file, in which `1.234` may well mean 1234."""
    as_typed: bool = False
    """Is true if the table has column types, as Parquet has. Texts are then not normalised."""

    def to_json(self) -> dict[str, Any]:
        # Feature caches are keyed by this dict, so omitting a false `as_typed` keeps old keys.
        return {key: value for key, value in asdict(self).items() if value or key != "as_typed"}

    @cached_property
    def lenient(self) -> "Dialect":
        """Returns a copy of these parsing rules that merges spellings, such as `Yes` and `yes`."""
        return replace(self, as_typed=False)

    @cached_property
    def missing_labels(self) -> set[str]:
        """Lists the lower-case texts that mean a missing value in a categorical column."""
        return {"", *map(fold, self.missing)} if self.as_typed else self.missing_words

    @cached_property
    def missing_words(self) -> set[str]:
        return {*MISSING_WORDS, *map(fold, self.missing)} - set(map(fold, self.not_missing))

    @property
    def missing_numbers(self) -> list[float]:
        return [float(word) for word in self.missing if PLAIN_NUMBER.fullmatch(word)]

    def key(self, cell: Any) -> str | None:
        """Normalises a label for comparison, or returns None if the cell is missing."""
        text = tidy(str(label_value(cell)))
        if text.casefold() in self.missing_labels:
            return None
        if self.as_typed:
            return str(self._spelling(cell))
        if self.exact_labels:
            return text
        text = text.casefold()
        if re.fullmatch(r"[-+]?0\d{1,17}", text):
            return str(int(text))
        return str(label_value(text.rstrip(". "))) or text

    def _spelling(self, cell: Any) -> Value:
        return str(cell) if self.as_typed and isinstance(cell, str) else label_value(cell)

    def respelled(self, column: pd.Series, known: Collection[str]) -> pd.Series:
        """Replaces each cell by the `known` category that differs from it only in spelling."""
        meanings: dict[str | None, list[str]] = {}
        for key in known:
            meanings.setdefault(self.lenient.key(key), []).append(key)

        def spelled(cell: Any) -> Any:
            if cell in known:
                return cell
            if (key := self.lenient.key(cell)) is None:
                return None
            return meanings[key][0] if len(meanings.get(key, ())) == 1 else cell

        codes, cells = _distinct(column)
        spellings = np.array([*map(spelled, cells), None], object)
        return pd.Series(spellings[codes], column.index, object, column.name)

    def categories(self, column: pd.Series) -> tuple[Codes, dict[str, Counter[Value]]]:
        """Encodes a column as integers, and counts the spellings of each category."""
        codes, cells = _distinct(column)
        counts = np.bincount(codes[codes >= 0], minlength=len(cells))
        spellings: dict[str, Counter[Value]] = {}
        keys = [self.key(cell) for cell in cells]
        for cell, key, count in zip(cells, keys, counts.tolist(), strict=True):
            if key is not None:
                spellings.setdefault(key, Counter())[self._spelling(cell)] += count
        position = {key: index for index, key in enumerate(spellings)}
        recoded = [MISSING if key is None else position[key] for key in keys]
        return np.array([*recoded, MISSING])[codes], spellings

    def _texts(self, column: pd.Series) -> tuple[Codes, list[str | None]]:
        codes, cells = _distinct(column)
        texts = [tidy(str(cell)) for cell in cells]
        return codes, [None if text.casefold() in self.missing_words else text for text in texts]

    def _sampled_texts(self, column: pd.Series) -> list[str]:
        codes, texts = self._texts(column.dropna().iloc[:: max(1, column.count() // SAMPLED_CELLS)])
        sampled = (texts[code] for code in codes)
        return [text for text in sampled if text is not None]

    def type_of(self, column: pd.Series) -> ColumnType:
        if pd.api.types.is_datetime64_any_dtype(column):
            return "date"
        if pd.api.types.is_bool_dtype(column) or isinstance(column.dtype, pd.CategoricalDtype):
            return "category"
        if pd.api.types.is_numeric_dtype(column):
            return "number"
        texts = self._sampled_texts(column)
        is_text = self.as_typed and pd.api.types.infer_dtype(column, skipna=True) == "string"
        numbers = [] if is_text else [text for text in texts if NUMBER.fullmatch(text)]
        words = set(texts) - set(numbers)
        words_are_strays = len(words) <= FEW_WORDS or len(numbers) >= MOSTLY * len(texts)
        if numbers and (not words or (words_are_strays and len(set(numbers)) > FEW_NUMBERS)):
            return "number"
        dates = sum(bool(DATE.fullmatch(text)) for text in texts)
        return "date" if texts and dates >= MOSTLY * len(texts) else "category"

    def learned_from(self, frame: pd.DataFrame) -> "Dialect":
        """Infers the decimal mark and the date order from the columns that allow only one."""
        decimals: set[str] = set()
        orders: set[bool] = set()
        for _, column in frame.items():
            if pd.api.types.is_string_dtype(column.dropna().head(SAMPLED_CELLS)):
                texts = self._sampled_texts(column)
                as_number = _complete(number_readings(texts))
                as_date = {} if as_number else _complete(date_readings(texts))
                if len(as_number) == 1:
                    decimals |= as_number.keys()
                if len(as_date) == 1:
                    orders |= as_date.keys()
        return replace(
            self,
            semicolons=frame.attrs.get("separator") == ";",
            decimal=self.decimal or _only(decimals),
            day_first=_only(orders) if self.day_first is None else self.day_first,
        )

    def typed(self, column: pd.Series, kind: ColumnType) -> Any:
        """Converts a column to floats, timestamps or categories.

        Converting again changes nothing.
        """
        if kind == "number":
            return self.numbers(column)
        if kind == "date":
            # Versions of pandas choose different units, and the rows' hashes depend on the unit.
            return pd.to_datetime(np.round(self.days(column) * 86_400), unit="s").as_unit("us")
        codes, spellings = self.categories(column)
        return pd.Categorical.from_codes(codes, pd.Index(list(spellings), dtype=object))

    def numbers(self, column: pd.Series) -> NDArray[np.float64]:
        """Parses a column as floats, with NaN for missing cells."""
        values = self._plain_numbers(column)
        if values is None:
            fix = "`data.decimal` to '.' or ','"
            values = self._read(column, "a number", number_readings, self.decimal, fix)
        if sentinels := self.missing_numbers:
            values = np.where(np.isin(values, sentinels), np.nan, values)
        huge = np.abs(values) > np.finfo(np.float32).max
        if huge.any():
            raise InputError(
                f"{place(column, int(huge.argmax()))}: the number is infinite or too large. "
                "Correct it, or leave the cell empty."
            )
        return values

    def _plain_numbers(self, column: pd.Series) -> NDArray[np.float64] | None:
        """Casts a column of plain numbers quickly, or returns None if a cell needs parsing."""
        if pd.api.types.is_numeric_dtype(column):
            return np.asarray(column.to_numpy(np.float64, na_value=np.nan))
        if self.decimal == "," or (self.decimal is None and self.semicolons):
            return None
        usual_gaps = {*self.missing_words, "NA", "N/A"} - set(self.not_missing)
        try:
            cells = pa.array(column.mask(column.isin(usual_gaps)))
            return np.asarray(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
        except pa.ArrowException:
            return None

    def days(self, column: pd.Series) -> NDArray[np.float64]:
        """Parses dates as days since 1970, with NaN for missing cells."""
        if pd.api.types.is_datetime64_any_dtype(column):
            since = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
            return np.asarray((since / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan))
        return self._read(column, "a date", date_readings, self.day_first, "`data.day_first`")

    def _read(
        self, column: pd.Series, what: str, reader: Any, preferred: object, setting: str
    ) -> NDArray[np.float64]:
        codes, texts = self._texts(column)
        known = [index for index, text in enumerate(texts) if text is not None]
        readings = reader([texts[index] for index in known])

        def refuse(mask: NDArray[np.bool_], problem: str) -> InputError:
            index = known[int(mask.argmax())]
            row = int((codes == index).argmax())
            return InputError(f"{place(column, row)}: '{texts[index]:.60}' {problem}")

        complete = _complete(readings)
        if not complete:
            closest = min(readings.values(), key=lambda values: np.isnan(values).sum())
            raise refuse(
                np.isnan(closest),
                f"is not {what} like the others. Correct it, list it in `data.missing`, "
                "or list the column in `data.categorical`.",
            )
        chosen, *others = [complete[preferred]] if preferred in complete else complete.values()
        if others and (chosen != others[0]).any():
            raise refuse(chosen != others[0], f"can be read as {what} in two ways. Set {setting}.")
        values = np.full(len(texts) + 1, np.nan)
        values[known] = chosen
        return values[codes]


def _complete(readings: dict[Any, NDArray[np.float64]]) -> dict[Any, NDArray[np.float64]]:
    return {
        convention: values for convention, values in readings.items() if not np.isnan(values).any()
    }


def _only(found: set[Any]) -> Any:
    return found.pop() if len(found) == 1 else None
