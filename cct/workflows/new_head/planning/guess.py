"""What `cct init` guesses from a file: the kind of data, its input, and likely concepts."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cct.core import limits
from cct.core.errors import InputError
from cct.data.checks import EXAMINED_ROWS, is_identifier
from cct.data.identifiers import header_words
from cct.data.kinds import KINDS
from cct.data.label_rows import MOST_UNBINNED_NUMBERS
from cct.data.modalities.image_folders import is_image_folder
from cct.data.tables.class_names import CLASS_NAMES
from cct.data.tables.dialect import FEW_NUMBERS, Dialect

GUESSED_CONCEPTS = 3
"""`cct init` guesses at most this many concepts, since each doubles the subsets to search."""
MOST_VALUES_GUESSED = 6
"""A column with more values is not guessed to be a concept, since its groups would be small."""
MOST_PHRASES = 20
"""A wordy column with no more values than this, each of which repeats, holds categories."""
TABLE_MEASUREMENTS, TABLE_COLUMNS = 2, 4
"""A text, image or vector column may be just one column of a table. The file counts as a table if
its other columns include this many numeric measurements, or this many columns of any kind.
"""
MOST_FRACTIONAL_CLASSES = 10
"""A target with this few fractional values, such as half-star ratings, is read as classes."""
CLASS_WORDS = {"class", "label", "id", "code", "category"}
SENSITIVE_WORDS = {"sex", "gender", "race", "ethnicity", "age", "marital", "religion"}
SENSITIVE_WORDS |= {"nationality", "disability"}


def distinct_values(column: pd.Series) -> int:
    try:
        return len(Dialect().categories(column)[1])
    except InputError:  # A column of vectors or images.
        return 0


def kind_of_path(path: Path) -> str | None:
    """Return the kind of data, if the path alone tells it."""
    if path.is_dir():
        published = (name for name, kind in KINDS.items() if kind.recognises(path))
        return next(published, "images" if is_image_folder(path) else None)
    return "features" if path.suffix.lower() in (".npy", ".safetensors") else None


def _is_a_table(others: pd.DataFrame) -> bool:
    dialect, measurements, columns = Dialect().learned_from(others), 0, 0
    for name, cells in others.items():
        if distinct_values(cells) < 2 or "id" in header_words(name):
            continue
        with suppress(InputError):
            kind = dialect.type_of(cells)
            if not is_identifier(pd.Series(dialect.typed(cells, kind), name=name)):
                columns += 1
                measurements += kind == "number" and distinct_values(cells) > FEW_NUMBERS
    return measurements >= TABLE_MEASUREMENTS or columns >= TABLE_COLUMNS


def guess_input(frame: pd.DataFrame, taken: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the `data` keys that name the input columns, and notes on a close call."""
    frame = frame.iloc[:: max(1, len(frame) // EXAMINED_ROWS)]
    for kind in dict.fromkeys(["features", *KINDS]):
        modality = KINDS[kind].modality
        found = [
            name
            for name in modality.candidates(frame, taken)
            if not 0 < distinct_values(frame[name]) <= min(MOST_PHRASES, len(frame) / 4)
            or modality.outweighs_a_table(frame[name].dropna())
        ]
        if not found:
            continue
        likely = [name for name in found if modality.outweighs_a_table(frame[name].dropna())]
        others = frame[[name for name in frame if name not in (*taken, *found)]]
        if not likely and _is_a_table(others):
            note = (
                f"'{found[0]}' seems to hold {kind}, but beside the other columns this is read as "
                f"a table without it. To read it instead, set `kind: {kind}` and `input`."
            )
            return {"drop": found}, [note]
        is_pair = modality.takes_pairs and len(found) == 2
        return {"kind": kind, "input": found if is_pair else (likely or found)[0]}, []
    return {}, []


def guess_concepts(frame: pd.DataFrame, taken: Collection[str | None]) -> list[str]:
    counts = {str(name): distinct_values(frame[name]) for name in frame if name not in taken}
    sensitive = [
        n for n, count in counts.items() if count > 1 and SENSITIVE_WORDS & header_words(n)
    ]
    few_values = [name for name, count in counts.items() if 2 <= count <= MOST_VALUES_GUESSED]
    return (sensitive or few_values)[:GUESSED_CONCEPTS]


def is_a_number_to_predict(frame: pd.DataFrame, name: str) -> bool:
    """Whether the target needs regression. Consecutive integers from -1, 0 or 1 suggest classes."""
    dialect, cells = Dialect().learned_from(frame[[name]]), frame[name]
    if name in frame.attrs.get(CLASS_NAMES, ()) or dialect.type_of(cells) != "number":
        return False
    numbers = dialect.numbers(cells)
    values = np.unique(numbers[~np.isnan(numbers)])
    if (values % 1).any():
        return len(values) > MOST_FRACTIONAL_CLASSES
    is_numbering = values[0] in (-1, 0, 1) and values[-1] - values[0] < len(values)
    are_classes = is_numbering or bool(header_words(name) & CLASS_WORDS)
    return len(values) > (limits.CLASSES if are_classes else MOST_UNBINNED_NUMBERS)
