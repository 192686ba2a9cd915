"""Reading texts, or pairs of texts, and encoding them as hashed bags of words."""

import math
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core.errors import InputError
from cct.core.labels import Codes
from cct.data.hashes import short_hash
from cct.data.layout import DataFile, Layout
from cct.data.modalities.modality import SAMPLED_CELLS, ColumnTypes, Encoder, Inputs, Modality
from cct.data.tables.dialect import fold, place
from cct.data.tables.files import data_suffix, read_lines
from cct.data.tables.formats import located

PLAIN_COLUMN = "text"
WORD_BUCKETS = 2048
"""Words are hashed into this many buckets. More would collide less, but make each row wider."""
TEXTS, WORDS, LONGEST_TEXT = 3, 8, 240
"""The HTML report shows 3 texts and 8 typical words for each value of a discovered concept.

Texts are cut to 240 characters, so that all this can be taken in at a glance.
"""
PRIOR_ROWS = 5
"""Word counts are smoothed by this many pseudo-rows, so that very rare words do not rank first."""
RANKED_WORDS = 2000
"""Only this many of a label value's commonest words are ranked by how typical of it they are.

This bounds the time spent on large vocabularies.
"""
LATIN_SHARE = 0.7
"""The English text encoder is the default if at least this share of the letters are Latin.

The margin allows for a few quotations in other scripts.
"""
FEWEST_WORDS = 5
"""A column is taken for text if its cells average this many words. Category names are shorter."""
TEXT_HEADERS = re.compile(r"text|review|sentence|tweet|premise|hypothesis|question|bio\b|article")
MULTILINGUAL_SOURCE = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
UNSPACED = re.compile(r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")
"""Matches Thai, Lao, Burmese, Khmer, Japanese and Chinese, which put no spaces between words."""
_CHAT = r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:"""
"""Matches the start of a list of chat messages, written as JSON or as Python prints it."""

TextRow = str | tuple[str, ...]
"""One row's input is a text or a pair of texts."""


def is_plain_text(path: Path) -> bool:
    return ".txt" in path.name.lower() and path.is_file() and data_suffix(path) == ".txt"


def _parts(row: TextRow) -> tuple[str, ...]:
    return (row,) if isinstance(row, str) else row


def words_of(text: str, *, unspaced: bool = True) -> list[str]:
    """Splits a text into words. With `unspaced`, scripts like Chinese give character bigrams."""
    if not unspaced:
        return re.findall(r"\w+", text.casefold())
    runs = UNSPACED.findall(text)
    pairs = [run[start : start + 2] for run in runs for start in range(max(1, len(run) - 1))]
    return re.findall(r"\w+", UNSPACED.sub(" ", text).casefold()) + pairs


def _sample(inputs: Inputs) -> str:
    rows = inputs[:: max(1, len(inputs) // SAMPLED_CELLS)]
    return " ".join(text for row in rows for text in _parts(row))


def typical_words(texts: Sequence[str], codes: Codes, values: int) -> list[list[str]]:
    """Finds the words most typical of each label value, by the z-score of the log-odds ratio."""
    counts: list[Counter[str]] = [Counter() for _ in range(values)]
    for text, code in zip(texts, codes, strict=True):
        counts[code].update(set(words_of(text)))
    everywhere, sizes = sum(counts, Counter()), np.bincount(codes, minlength=values)

    def surprise(word: str, value: int) -> float:
        inside, outside = counts[value][word], everywhere[word] - counts[value][word]
        table = np.array(
            [[inside, sizes[value] - inside], [outside, len(codes) - sizes[value] - outside]]
        )
        smoothed = table + PRIOR_ROWS * np.outer(table.sum(1), table.sum(0)) / len(codes) ** 2 + 0.5
        return float((np.log(smoothed) * [[1, -1], [-1, 1]]).sum() / (1 / smoothed).sum() ** 0.5)

    typical = []
    for value in range(values):
        scores = {
            word: surprise(word, value) for word, _ in counts[value].most_common(RANKED_WORDS)
        }
        typical.append(
            [w for w in sorted(scores, key=lambda w: (-scores[w], w))[:WORDS] if scores[w] > 0]
        )
    return typical


def texts(column: pd.Series) -> pd.Series:
    given = column.astype(object).where(column.notna(), "")
    cells = given.map(str)
    is_chat = cells.str.match(_CHAT).to_numpy(bool)
    if is_chat.any():
        raise InputError(
            f"{place(column, int(is_chat.argmax()))} holds chat messages, which cct does not "
            "read. Turn each into one text, with the tokenizer's `apply_chat_template`."
        )
    is_one = given.map(pd.api.types.is_scalar).to_numpy(bool)
    if not is_one.all():
        raise InputError(
            f"{place(column, int(is_one.argmin()))} holds a list or an object, and no text. Give "
            "each row one string."
        )
    return cells.astype(object)


def _checked(text: Any, row: int) -> str:
    if not (isinstance(text, str) or (isinstance(text, Real) and math.isfinite(text))):
        raise InputError(
            f"The model takes a list of texts, and row {row} is {text!r:.60}. Give each "
            "row as one string, and a missing text as ''."
        )
    # JSON allows lone surrogates, which UTF-8 cannot encode, so they are replaced by "?".
    return unicodedata.normalize("NFC", str(text)).encode(errors="replace").decode()


class TextEncoder(Encoder, kind="text_view"):
    """Encodes a text as a binary bag of words, hashed into a fixed number of buckets."""

    def __init__(self, buckets: int, unspaced: bool = False, pair: str | None = None) -> None:
        """`pair` names the column of the second text, if each input is a pair of texts."""
        super().__init__()
        self.buckets = buckets
        self.unspaced = unspaced
        self.pair = pair

    def read(self, inputs: Any) -> list[TextRow]:
        if self.pair is None:
            return [_checked(text, row) for row, text in enumerate(inputs)]
        rows = list(inputs)
        if not all(isinstance(row, tuple | list | np.ndarray) and len(row) == 2 for row in rows):
            raise InputError("The model takes pairs of texts. Give each row as (first, second).")
        return [tuple(_checked(text, row) for text in pair) for row, pair in enumerate(rows)]

    def sample(self) -> list[TextRow]:
        texts = [
            "A short one.",
            "She said that the second half, shot in 1999, was better!",
            "好吃 ok",
        ]
        return [(text, texts[0]) if self.pair else text for text in texts]

    def from_table(self, frame: pd.DataFrame, column: str) -> Any:
        first = super().from_table(frame, column)
        if self.pair is None:
            return first
        return list(zip(first, super().from_table(frame, self.pair), strict=True))

    def forward(self, items: list[TextRow]) -> Tensor:
        present = np.zeros((len(items), self.buckets), dtype=np.uint8)
        for row, item in enumerate(items):
            for start, text in enumerate(_parts(item)):
                words = words_of(text, unspaced=self.unspaced)
                present[row, [zlib.crc32(w.encode(), start) % self.buckets for w in words]] = 255
        return torch.from_numpy(present)

    def order(self, inputs: Inputs) -> Codes:
        """Sorts the rows by length, so that batches need little padding."""
        return np.argsort([sum(map(len, _parts(row))) for row in inputs], kind="stable")


class Text(Modality):
    name = "text"
    default_source = "hf:sentence-transformers/all-MiniLM-L6-v2"
    batch_size = 32
    allows_empty_rows = takes_pairs = True

    def suits(self, cells: pd.Series) -> bool:
        def length(text: str) -> float:
            return len(text.split()) + sum(map(len, UNSPACED.findall(text))) / 2

        lengths = [length(cell) if isinstance(cell, str) else 0 for cell in cells]
        return bool(np.mean(lengths) >= FEWEST_WORDS)

    def outweighs_a_table(self, cells: pd.Series) -> bool:
        return bool(TEXT_HEADERS.search(fold(cells.name)))

    def source_for(self, train: Inputs) -> str:
        """Picks the multilingual model for text in a non-Latin script, else the English one."""
        letters = [letter for letter in _sample(train) if letter.isalpha()]
        is_latin = sum(letter < "\u0250" for letter in letters) >= LATIN_SHARE * len(letters)
        return self.default_source if is_latin else MULTILINGUAL_SOURCE

    def read_rows(self, file: DataFile, layout: Layout) -> pd.DataFrame:
        """Reads a table, or one text per line from a .txt file if no other column is needed."""
        name = layout.input or PLAIN_COLUMN
        wants_columns = {*file.expected} - {PLAIN_COLUMN} or layout.columns or layout.separator
        if wants_columns or not is_plain_text(file.path):
            return super().read_rows(file, layout)
        lines = pd.Series(read_lines(file, layout.encoding), name=name, dtype=object)
        return located(lines.to_frame(), f"{file.path}, line")

    def candidates(self, frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
        is_plain = list(frame.columns) == [PLAIN_COLUMN]
        return [PLAIN_COLUMN] if is_plain else super().candidates(frame, taken)

    def inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        if layout.pair is None:
            return texts(frame[layout.input]).to_numpy(object)
        pairs = zip(*(texts(frame[name]) for name in layout.inputs), strict=True)
        return np.fromiter(pairs, object, len(frame))

    def hashes(self, inputs: Inputs, frame: pd.DataFrame, layout: Layout) -> NDArray[np.uint64]:
        joined = ("\0".join(_parts(row)).encode(errors="replace") for row in inputs)
        return np.array(list(map(short_hash, joined)), np.uint64)

    def warnings(self, inputs: Inputs, layout: Layout) -> list[str]:
        warnings = []
        for part, name in enumerate(layout.inputs):
            empty = sum(not _parts(row)[part].strip() for row in inputs)
            if empty:
                warnings.append(
                    f"{empty:,} rows have no text in '{name}'. They are read as empty texts."
                )
        return warnings

    def encoder(
        self, train: Inputs, layout: Layout, types: ColumnTypes, side: int | None
    ) -> Encoder:
        return TextEncoder(WORD_BUCKETS, bool(UNSPACED.search(_sample(train))), layout.pair)

    def examples(
        self, inputs: Inputs, codes: Codes, typical: list[list[int]]
    ) -> list[dict[str, Any]]:
        joined = [" / ".join(_parts(row)) for row in inputs]
        return [
            {"words": words, "texts": [joined[row][:LONGEST_TEXT] for row in rows[:TEXTS]]}
            for rows, words in zip(typical, typical_words(joined, codes, len(typical)), strict=True)
        ]
