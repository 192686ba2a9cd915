"""A table's rows as vectors, by statistics of the training rows alone."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.data.cells import ColumnType, Dialect
from cct.data.layout import find_column
from cct.errors import InputError, listing
from cct.sources.views import View

MOST_CATEGORIES = 100
"""For each column. Rarer categories, those seen once and those never seen are all zeros."""
FARTHEST = 20.0
"""In standard deviations, so that one wild cell cannot swamp a row."""
DAYS_IN_CYCLES = (7, 365.2425)


def _number_statistics(values: NDArray[np.float64]) -> dict[str, Any]:
    known = values[~np.isnan(values)]
    return {
        "mean": float(known.mean()) if len(known) else 0.0,
        "spread": (float(known.std()) if len(known) else 0.0) or 1.0,
        "flags_missing": len(known) < len(values),
    }


class TableView(View, kind="table_view"):
    def __init__(self, columns: dict[str, dict[str, Any]], dialect: dict[str, Any]) -> None:
        super().__init__()
        self.columns = columns
        self.dialect = Dialect(**dialect)

    @classmethod
    def fit(
        cls, train: pd.DataFrame, types: Mapping[str, ColumnType], dialect: Dialect
    ) -> "TableView":
        columns: dict[str, dict[str, Any]] = {}
        for name, kind in types.items():
            if kind == "category":
                codes, spellings = dialect.categories(train[name])
                counts = {
                    key: spelled.total()
                    for key, spelled in spellings.items()
                    if spelled.total() > 1
                }
                commonest = sorted(counts, key=lambda key: (-counts[key], key))[:MOST_CATEGORIES]
                learned = {
                    "categories": sorted(commonest),
                    "flags_missing": bool((codes < 0).any()),
                }
            else:
                read = dialect.numbers if kind == "number" else dialect.days
                learned = _number_statistics(read(train[name]))
            columns[name] = {"type": kind, **learned}
        return cls(columns, asdict(dialect))

    def read(self, inputs: Any) -> pd.DataFrame:
        frame = inputs if isinstance(inputs, pd.DataFrame) else pd.DataFrame(inputs)
        found = {name: find_column(frame.columns, name) for name in self.columns}
        if lacking := [name for name, column in found.items() if column is None]:
            raise InputError(
                f"The input lacks the columns {listing(lacking)}, which the model reads. "
                f"It has: {listing(frame.columns)}."
            )
        return frame[list(found.values())].set_axis(list(found), axis="columns")

    def forward(self, items: pd.DataFrame) -> Tensor:
        blocks = [
            block
            for name, column in self.columns.items()
            for block in self._encode(items[name], column)
        ]
        return torch.from_numpy(np.column_stack([block.astype(np.float32) for block in blocks]))

    def _spans(self) -> Iterator[tuple[str, dict[str, Any], int]]:
        """Each column, and the first of its dimensions."""
        start = 0
        for name, column in self.columns.items():
            yield name, column, start
            sizes = {"number": 1, "date": 1 + 2 * len(DAYS_IN_CYCLES)}
            start += sizes.get(column["type"]) or len(column["categories"])
            start += column["flags_missing"]

    def category_blocks(self) -> tuple[tuple[int, int], ...]:
        """The start and stop of each one-hot block, its flag for a missing cell included."""
        blocks = (
            (start, start + len(column["categories"]) + column["flags_missing"])
            for _, column, start in self._spans()
            if column["type"] == "category"
        )
        return tuple(block for block in blocks if block[1] - block[0] > 1)

    def nearest_rows(self, vectors: Tensor) -> pd.DataFrame:
        """The rows that these vectors come closest to."""
        values, cells = vectors.cpu().double().numpy(), {}
        for name, column, start in self._spans():
            if column["type"] == "category":
                choices = [*column["categories"], *[None] * column["flags_missing"]]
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
            position = {key: index for index, key in enumerate(column["categories"])}
            known = np.array([*(position.get(key, -1) for key in spellings), -1])[codes]
            missing, blocks = codes < 0, [known[:, None] == np.arange(len(position))]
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
