"""Encoding table rows as vectors, with statistics learned from the training rows alone."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core.errors import InputError, listing
from cct.core.labels import Value
from cct.data.layout import Layout, find_column
from cct.data.modalities.modality import SAMPLE_ROWS, ColumnTypes, Encoder, Inputs, Modality
from cct.data.tables.dialect import ColumnType, Dialect, positions_in

MOST_CATEGORIES = 100
"""Only a column's commonest categories are one-hot encoded, to bound the width of a row.

Rarer categories, those seen once and unseen ones all encode as zeros.
"""
FARTHEST = 20.0
"""Numbers are clipped at this many standard deviations, so that one outlier cannot dominate."""
UNCLIPPED = 2**6
"""Another model's scores must not be clipped, so they are scaled down this much further."""

DAYS_IN_CYCLES = (7, 365.2425)
"""A date is also encoded by its phase in the week and in the year."""
MOSTLY_UNSEEN, NEARLY_ALL_UNSEEN = 0.4, 0.95
"""At prediction, a column gets a warning if 40% of its cells are categories unknown to the model.

That is far more than rare values explain. The limit is 95% if training had too many categories to
keep, because unknown ones are then normal.
"""
FAR_SHARES = {4: 0.5, 10: 0.05}
"""Maps a distance from the training mean, in standard deviations, to a share of new rows.

A column gets a warning if that share of its rows lie farther out. By Chebyshev's inequality, at
most 1/16 of the training rows lay beyond 4 standard deviations, and 1/100 beyond 10.
"""
SHRUNK, ROWS_TO_SEE_SHRINKING = 0.02, 30
"""At prediction, a column gets a warning if its mean and spread are under 2% of those in training.

This catches euros given for cents. The check needs 30 rows, for a reliable standard deviation.
"""


def _number_statistics(values: NDArray[np.float64]) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    return {
        "mean": float(known.mean()) if len(known) else 0.0,
        "spread": (float(known.std()) if len(known) else 0.0) or 1.0,
        "flags_missing": len(known) < len(values),
    }


def _unseen(spellings: dict[str, Counter[Value]], categories: list[str]) -> str | None:
    places = positions_in(categories, spellings, -1)
    unseen = [each for each, place in zip(spellings.values(), places, strict=True) if place < 0]
    count, total = (sum(each.total() for each in part) for part in (unseen, spellings.values()))
    share = MOSTLY_UNSEEN if len(categories) < MOST_CATEGORIES else NEARLY_ALL_UNSEEN
    if not (categories and count and count >= share * total):
        return None
    return (
        f"{count:,} of {total:,} values, such as {next(iter(unseen[0]))!r}, are unknown to the "
        f"model, which knows {listing(map(repr, categories), 5)}. Spell them as in training."
    )


def _out_of_range(values: NDArray[np.float64], column: dict[str, Any]) -> str | None:
    known, mean, spread = values[~np.isnan(values)], column["mean"], column["spread"]
    if not len(known):
        return None
    distances = abs(known - mean) / spread
    is_far = any((distances > far).mean() >= share for far, share in FAR_SHARES.items())
    is_shrunk = len(known) >= ROWS_TO_SEE_SHRINKING and (
        0 < known.std() < SHRUNK * spread and abs(known).mean() < SHRUNK * abs(mean)
    )
    if not (is_far or is_shrunk):
        return None
    is_number = column["type"] == "number"
    figures = f" (a mean of {known.mean():.4g} against {mean:.4g})" if is_number else ""
    return f"the values lie far from those of training{figures}. Check their unit."


class TableEncoder(Encoder, kind="table_view"):
    def __init__(self, columns: dict[str, dict[str, Any]], dialect: dict[str, Any]) -> None:
        super().__init__()
        self.columns = columns
        self.dialect = Dialect(**dialect)

    @classmethod
    def fit(
        cls, train: pd.DataFrame, types: Mapping[str, ColumnType], dialect: Dialect
    ) -> "TableEncoder":
        columns: dict[str, dict[str, Any]] = {}
        for name, kind in types.items():
            if kind == "identifier":
                columns[name] = {"type": "category", "categories": [], "flags_missing": False}
                continue
            if kind == "category":
                codes, spellings = dialect.categories(train[name])
                counts = {
                    key: spelled.total()
                    for key, spelled in spellings.items()
                    if spelled.total() > 1
                }
                commonest = sorted(counts, key=lambda key: (-counts[key], key))[:MOST_CATEGORIES]
                learned = {
                    "categories": sorted(commonest, key=lambda key: (key.casefold(), key))
                    if dialect.as_typed
                    else sorted(commonest),
                    "flags_missing": bool((codes < 0).any()),
                }
            else:
                read = dialect.numbers if kind == "number" else dialect.days
                learned = _number_statistics(read(train[name]))
            columns[name] = {"type": kind, **learned}
        return cls(columns, dialect.to_json())

    def read(self, inputs: Any) -> pd.DataFrame:
        frame = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs)
        found = {name: find_column(frame.columns, name) for name in self.columns}
        if lacking := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The input lacks the columns {listing(lacking)}, which the model reads. "
                f"It has: {listing(frame.columns)}."
            )
        return frame[list(found.values())].set_axis(list(found), axis="columns")

    def from_table(self, frame: pd.DataFrame, column: str) -> Any:
        return frame

    def forward(self, items: pd.DataFrame) -> Tensor:
        blocks = [
            block
            for name, column in self.columns.items()
            for block in self._encode(items[name], column)
        ]
        return torch.from_numpy(np.column_stack([block.astype(np.float32) for block in blocks]))

    def sample(self) -> pd.DataFrame:
        generator, columns = np.random.default_rng(0), dict[str, Any]()
        for name, column in self.columns.items():
            if column["type"] == "category":
                choices = np.array([*column["categories"], "never seen", None], object)
                columns[name] = generator.choice(choices, SAMPLE_ROWS)
            else:
                values = generator.normal(column["mean"], column["spread"], SAMPLE_ROWS)
                values[generator.random(SAMPLE_ROWS) < 0.05] = np.nan  # Test missing values too.
                is_date = column["type"] == "date"
                columns[name] = pd.to_datetime(values.round(), unit="D") if is_date else values
        return pd.DataFrame(columns)

    def _spans(self) -> Iterator[tuple[str, dict[str, Any], int]]:
        """Yields each column's name, its settings and its first index in an encoded row."""
        start = 0
        for name, column in self.columns.items():
            yield name, column, start
            sizes = {"number": 1, "date": 1 + 2 * len(DAYS_IN_CYCLES)}
            start += sizes.get(column["type"]) or len(column["categories"])
            start += column["flags_missing"]

    def place_of(self, name: str) -> int:
        return next(start for own, _, start in self._spans() if own == name)

    def category_blocks(self) -> tuple[tuple[int, int], ...]:
        """Returns each one-hot block's start and stop, including its missing-value flag."""
        blocks = (
            (start, start + len(column["categories"]) + column["flags_missing"])
            for _, column, start in self._spans()
            if column["type"] == "category"
        )
        return tuple(block for block in blocks if block[1] - block[0] > 1)

    def unfamiliar(self, inputs: Any) -> dict[str, str]:
        items, warnings = self.read(inputs), {}
        for name, column in self.columns.items():
            if column["type"] == "category":
                problem = _unseen(self.dialect.categories(items[name])[1], column["categories"])
            else:
                read = self.dialect.numbers if column["type"] == "number" else self.dialect.days
                problem = _out_of_range(read(items[name]), column)
            if problem:
                warnings[name] = f"In the column '{name}', {problem}"
        return warnings

    def nearest_rows(self, vectors: Tensor) -> pd.DataFrame:
        values, cells = vectors.cpu().double().numpy(), {}
        for name, column, start in self._spans():
            if column["type"] == "category":
                choices = list(column["categories"])
                if column["flags_missing"]:
                    choices.append(None)
                if choices:
                    cells[name] = np.array(choices)[
                        values[:, start : start + len(choices)].argmax(1)
                    ]
            else:
                numbers = values[:, start] * column["spread"] + column["mean"]
                is_date = column["type"] == "date"
                cells[name] = (
                    pd.to_datetime(numbers.round(), unit="D", errors="coerce")
                    if is_date
                    else numbers.round(4)
                )
        return pd.DataFrame(cells)

    def _encode(self, cells: pd.Series, column: dict[str, Any]) -> list[NDArray[Any]]:
        if column["type"] == "category":
            codes, spellings = self.dialect.categories(cells)
            known = np.array([*positions_in(column["categories"], spellings, -1), -1])[codes]
            missing, blocks = codes < 0, [known[:, None] == np.arange(len(column["categories"]))]
        else:
            values = (
                self.dialect.numbers(cells)
                if column["type"] == "number"
                else self.dialect.days(cells)
            )
            missing = np.isnan(values)
            blocks = [((values - column["mean"]) / column["spread"]).clip(-FARTHEST, FARTHEST)]
            if column["type"] == "date":
                angles = [2 * np.pi * values / days for days in DAYS_IN_CYCLES]
                blocks += [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
            blocks = [np.nan_to_num(block) for block in blocks]
        return [*blocks, missing] if column["flags_missing"] else blocks


class Tabular(Modality):
    name = "table"
    reads_every_column = allows_empty_rows = True

    def inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        typed = {name: layout.dialect.typed(frame[name], kind) for name, kind in types.items()}
        return pd.DataFrame(typed, copy=False)

    def new_inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        # A new file may use another decimal mark or date order than the training file.
        trained = layout.dialect
        found = replace(trained, decimal=None, day_first=None).learned_from(frame[list(types)])
        day_first = trained.day_first if found.day_first is None else found.day_first
        dialect = replace(found, decimal=found.decimal or trained.decimal, day_first=day_first)
        return self.inputs(frame, replace(layout, dialect=dialect), types)

    def hashes(self, inputs: Inputs, frame: pd.DataFrame, layout: Layout) -> NDArray[np.uint64]:
        return pd.util.hash_pandas_object(inputs, index=False).to_numpy()

    def encoder(
        self, train: Inputs, layout: Layout, types: ColumnTypes, side: int | None
    ) -> Encoder:
        encoder = TableEncoder.fit(train, types, layout.dialect)
        for name in layout.scores or ():
            column = encoder.columns.get(name, {})
            if column.get("type") != "number" or column["flags_missing"]:
                raise InputError(
                    f"data.scores: '{name}' must be an input with a number in every row. Correct "
                    "it, and leave it out of `data.drop`."
                )
            column["spread"] *= UNCLIPPED
        return encoder
