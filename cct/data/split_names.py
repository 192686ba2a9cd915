"""Recognising the names of splits in files, folders and columns, as benchmarks write them."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, Codes
from cct.data.splits import PARTS, SHARES
from cct.data.tables.dialect import Dialect, fold, place

UNUSED = "unused"
NUMBERED_SPLITS = {"0": "train", "1": "validation", "2": "test"}
SPLIT_WORDS = {name: name for name in SHARES} | {
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "dev": "validation",
    "testing": "test",
}
"""Maps the split names that are understood without `data.split_values` to their splits."""
_WILDS = {"id_val": "representative", "id_test": UNUSED}
_SPLIT_HEADERS = re.compile(r"(\w+_)?(split|partition)(_id|_name)?|(sub)?set|usage")
_FOLD_HEADERS = re.compile(r"(cv_?|k_?)?fold(_id)?")
_FLAGS = {
    **dict.fromkeys(("is_train", "is_training", "is_training_image"), ("test", "train")),
    "is_test": ("train", "test"),
}
"""Maps the header of a true/false column to the splits that False and True stand for."""
MOST_SPLITS = 12
"""A column with more values is not a split column. The limit leaves room for ten folds."""


def usual_meaning(name: str) -> str | None:
    """Returns the split that a name such as `val`, `seg_train` or `test2017` stands for."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    found = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    if len(found) != 1 or {"unlabeled", "unlabelled"} & set(words):
        return None
    return _WILDS.get("_".join(words), found.pop())


def _header(column: pd.Series) -> str:
    return re.sub(r"[ .-]", "_", fold(column.name))


def _values(column: pd.Series, dialect: Dialect) -> dict[str, int]:
    """Counts a column's values, or returns nothing if it has too many to be a split column."""
    try:
        # The first rows rule out most columns without a pass over the whole table.
        if column.head(1000).nunique() > MOST_SPLITS:
            return {}
        spellings = dialect.categories(column)[1].values()
    except (TypeError, InputError):  # The column holds vectors.
        return {}
    counts = {str(each.most_common(1)[0][0]): each.total() for each in spellings}
    return counts if len(counts) <= MOST_SPLITS else {}


def looks_like_split(column: pd.Series, dialect: Dialect) -> bool:
    header = _header(column)
    is_named = bool(_SPLIT_HEADERS.fullmatch(header))
    if pd.api.types.is_numeric_dtype(column) and not (is_named or header in _FLAGS):
        return False
    values = _values(column, dialect)
    meanings = set(map(usual_meaning, values))
    if len(values) < 2:
        return is_named and meanings == {"train"}
    if header in _FLAGS:
        return len(values) == 2
    is_numbered = all(re.fullmatch(r"-?\d", value) for value in values)
    if is_named and is_numbered:
        return header.endswith(("split", "partition", "_id"))
    if is_named:
        return meanings != {None}
    return None not in meanings and "train" in meanings and len(meanings) > 1


def looks_like_folds(column: pd.Series) -> bool:
    return bool(_FOLD_HEADERS.fullmatch(_header(column))) and all(
        map(str.isdigit, _values(column, Dialect()) or [""])
    )


def guess_meanings(
    column: pd.Series, given: Mapping[str, str], dialect: Dialect, *, is_named: bool
) -> tuple[dict[str, str], list[str]]:
    """Guesses which split each value of a split column means, and warns of the guesses.

    Values that the user maps in `given` are skipped. If the spec names the column, unknown values
    are left for `splits_from_column` to refuse.
    """
    known, counts = {*SPLIT_WORDS, "source", *map(dialect.key, given)}, _values(column, dialect)
    left = sorted(value for value in counts if dialect.key(value) not in known)
    if not left:
        return {}, []
    flag = _FLAGS.get(_header(column))
    if not given and flag:
        guessed = {value: flag[fold(value) in ("1", "true", "yes")] for value in left}
    elif not given and left == [*NUMBERED_SPLITS] and max(counts.values()) == counts["0"]:
        guessed = dict(NUMBERED_SPLITS)
    elif not (is_named or given or any(map(usual_meaning, counts))):
        seen = listing(f"{value} ({counts[value]:,} rows)" for value in left)
        raise InputError(
            f"The column '{column.name}' looks like a split, with the values {seen}. Say what "
            f"they mean, as in `data.split_values: {{{left[0]}: train, {left[-1]}: test}}`. If it "
            "is no split, set `data.split: false`."
        )
    else:
        otherwise = None if is_named else UNUSED
        meanings = {value: usual_meaning(value) or otherwise for value in left}
        guessed = {value: meaning for value, meaning in meanings.items() if meaning}
    read = listing(f"{value} as {name} ({counts[value]:,} rows)" for value, name in guessed.items())
    warning = (
        f"In the column '{column.name}', cct reads {read}. Set `data.split_values` to confirm or "
        "change that."
    )
    return guessed, [warning] if guessed else []


def splits_from_column(column: pd.Series, meanings: Mapping[str, str], dialect: Dialect) -> Codes:
    """Returns each row's split as an index into `PARTS`, or `MISSING` for an unused row."""
    codes, spellings = dialect.categories(column)
    words = SPLIT_WORDS | {"source": "source"}
    words |= {str(dialect.key(word)): name for word, name in meanings.items()}
    unknown = np.array([*(key not in words for key in spellings), True])[codes]
    if unknown.any():
        row = int(unknown.argmax())
        raise InputError(
            f"{place(column, row)}: '{column.iloc[row]}' names no split. Use {', '.join(SHARES)}, "
            "or say what it means in `data.split_values`."
        )
    parts = [MISSING if words[key] == UNUSED else PARTS.index(words[key]) for key in spellings]
    return np.array(parts)[codes]
