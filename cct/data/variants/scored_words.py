"""Reading a table that gives each word a score or a class, such as each job's share of women."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, Codes
from cct.data.codes import read_column
from cct.data.layout import DataFile, Layout, find_column, require_column
from cct.data.precision import origin_of
from cct.data.tables.dialect import Dialect, fold, place, tidy
from cct.data.tables.parsers import NUMBER
from cct.data.tables.shards import read_tables
from cct.data.variants.word_files import SUMMARIES, names_words, plain_word

Values = NDArray[np.float32]
"""A concept's values, with one row per word: a score, or a one-hot class without its first column.

A missing value is NaN.
"""


def indicators(codes: Codes) -> Values:
    columns = codes[:, None] == np.arange(1, max(2, codes.max() + 1))
    return np.where(codes[:, None] == MISSING, np.nan, columns).astype(np.float32)


def _values(cells: pd.Series, dialect: Dialect, where: str) -> Values:
    is_known = np.array([dialect.key(cell) is not None for cell in cells]) & cells.notna()
    is_number = cells.map(lambda cell: bool(NUMBER.fullmatch(tidy(str(cell)))))
    if not is_known.all():
        empty = place(cells, int(is_known.to_numpy().argmin()))
        raise InputError(f"{where}: {empty} is empty. Give every word a value.")
    if is_number.all():
        numbers = dialect.numbers(cells)[:, None]
        values = (numbers - origin_of(numbers)).astype(np.float32)
    elif is_number.mean() >= 0.5:
        stray = int(is_number.to_numpy().argmin())
        raise InputError(
            f"{where}: {place(cells, stray)}: {cells.iloc[stray]!r:.60} is not a number like the "
            "others. Correct it."
        )
    else:
        values = indicators(read_column(cells, None, dialect).codes)
    if not values.std(0).any():
        raise InputError(f"{where}: all words have the same value. Name a column that varies.")
    return values


def _word_column(candidates: list[str], file: DataFile) -> str:
    named = [name for name in candidates if names_words(name, [file.path.stem])]
    chosen = find_column(candidates, "word") or (named or candidates)[0]
    if len(named or candidates) > 1 and fold(chosen) != "word":
        file.warnings.append(
            f"{file.path} has several columns of text, and the words are taken from '{chosen}'. "
            "To take another, call it `word`."
        )
    return str(chosen)


def read_scored_words(
    path: Path, columns: dict[str, str], warnings: list[str]
) -> tuple[list[str], dict[str, Values]]:
    """Returns the words, and each concept's values for them.

    `columns` maps each concept to the column that holds its values.
    """
    file = DataFile(path, list(columns.values()), warnings=warnings)
    frame = read_tables(file, Layout(kind="table", target=""))
    dialect = Dialect().learned_from(frame)
    found = {
        c: require_column(frame, n, f"concepts.{c}.value, in {path}") for c, n in columns.items()
    }
    texts = frame.drop(columns=list(found.values())).astype("string").fillna("").map(plain_word)
    others = [n for n in texts if texts[n].ne("").any() and dialect.type_of(frame[n]) == "category"]
    if not others:
        raise InputError(
            f"{path} has no column of words beside {listing(found.values())}. Add one, or fill it."
        )
    words = texts[_word_column(others, file)]
    words = words[words != ""].drop_duplicates()
    if words.iloc[-1].casefold().rstrip(":") in SUMMARIES:
        warnings.append(f"{place(words, len(words) - 1)} sums up the table, and is no word.")
        words = words.iloc[:-1]
    return words.tolist(), {
        concept: _values(frame.loc[words.index, name], dialect, f"concepts.{concept}.value")
        for concept, name in found.items()
    }
