"""Reading precomputed feature vectors, such as embeddings."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core import limits
from cct.core.errors import InputError
from cct.data.layout import Layout, find_column
from cct.data.modalities.modality import (
    SAMPLE_ROWS,
    SAMPLED_CELLS,
    ColumnTypes,
    Encoder,
    Inputs,
    Modality,
)
from cct.data.precision import origin_of
from cct.data.tables.dialect import place

NARROWEST_EMBEDDING = 8
"""A column of shorter lists, such as coordinates, is not assumed to be the model's input."""
COPIED_NUMBERS = 2**22
"""Vectors are copied into one array only up to this many numbers in all (16 MB), to save memory."""
_WRAPPING = re.compile(r"(np\.\w+|array|tensor)\(|,\s*(dtype|device)=[^,)]+|[\[\](){},;]")


def as_vector(cell: Any) -> Any:
    """Parses a vector that was written as text. Returns any other cell unchanged."""
    if isinstance(cell, str):
        with suppress(ValueError):
            numbers = np.array(_WRAPPING.sub(" ", cell).split(), dtype=np.float64)
            if len(numbers) > 1:
                return numbers
    return cell


def _is_vector(cell: Any) -> bool:
    if not isinstance(cell, str):
        return np.ndim(cell) > 0
    # Without brackets, a few numbers may be a date or a telephone number.
    is_marked = "[" in cell or cell.count(".") > 2
    return is_marked and np.ndim(as_vector(cell.replace("...", ""))) > 0


class VectorEncoder(Encoder, kind="tensor_view"):
    def __init__(self, shape: list[int], origin: list[Any] | None = None) -> None:
        """`origin` is an offset that is subtracted from each row before the cast to float32."""
        super().__init__()
        self.shape = shape
        self.origin = origin

    def sample(self) -> NDArray[np.floating]:
        rows = np.random.default_rng(0).standard_normal((SAMPLE_ROWS, *self.shape), np.float32)
        return rows if self.origin is None else rows + np.array(self.origin)

    def from_table(self, frame: pd.DataFrame, column: str) -> Any:
        has_vectors = find_column(frame, column) is not None
        return list(map(as_vector, super().from_table(frame, column))) if has_vectors else frame

    def forward(self, items: Any) -> Tensor:
        rows = items if isinstance(items, Tensor) else torch.tensor(np.asarray(items))
        if rows.ndim < 2 or rows[0].numel() != math.prod(self.shape):
            raise InputError(
                f"The model takes rows of shape {tuple(self.shape)}, and got a batch of shape "
                f"{tuple(rows.shape)}. Give it vectors like those that it was trained on."
            )
        rows = rows.reshape(-1, *self.shape)
        if self.origin is not None:
            rows = rows.double() - torch.tensor(self.origin, dtype=torch.double, device=rows.device)
        rows = rows.float()
        bad = ~rows.isfinite().flatten(1).all(1)
        if bad.any():
            raise InputError(
                f"Row {int(bad.nonzero()[0])} of the batch holds NaN or infinity, as "
                f"{int(bad.sum()):,} rows do. Fill or remove them."
            )
        return rows


class VectorRows:
    """Acts as an array of many vectors, but selects rows without copying their numbers."""

    def __init__(
        self, cells: NDArray[np.object_], row_shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._cells, self.shape, self.dtype = cells, (len(cells), *row_shape), dtype

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return np.asarray(self._cells[index], self.dtype)
        return VectorRows(self._cells[index], self.shape[1:], self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._cells.tolist(), dtype or self.dtype).reshape(self.shape)


def vectors(column: pd.Series, *, in_double: bool = False) -> Inputs:
    def refuse(row: int, problem: str) -> InputError:
        return InputError(f"{place(column, row)} {problem}")

    shape = np.shape(as_vector(column.iloc[0]))
    if np.prod(shape) > limits.FEATURE_WIDTH:
        raise refuse(
            0,
            f"has {np.prod(shape):,} numbers, past the limit of {limits.FEATURE_WIDTH:,}. Pool or "
            "project them.",
        )
    dtype = np.dtype(np.float64 if in_double else np.float32)
    cells, bad = np.empty(len(column), object), np.zeros(len(column), bool)
    for row, cell in enumerate(column):
        if isinstance(cell, str) and "..." in cell:
            raise refuse(
                row, "was cut short with '...' when it was saved. Save it again as Parquet or npy."
            )
        try:
            vector = np.asarray(as_vector(cell), dtype=dtype)
        except (TypeError, ValueError):
            vector = np.empty(0, dtype=np.float32)
        if not vector.ndim or not vector.size:
            raise refuse(
                row,
                "is no list of numbers. Give each row its vector, or name the vectors' column in "
                "`data.input`.",
            )
        if vector.shape != shape:
            raise refuse(
                row,
                f"has {vector.size} numbers, and the first row {np.prod(shape)}. Make them equally "
                "long.",
            )
        cells[row] = cell if isinstance(cell, np.ndarray) else vector
        bad[row] = not np.isfinite(vector).all()
    if bad.any():
        raise refuse(
            int(bad.argmax()),
            f"holds NaN or infinity, as {bad.sum():,} rows do. Fill or remove them.",
        )
    rows: Any = VectorRows(cells, shape, dtype)
    return rows if math.prod(rows.shape) > COPIED_NUMBERS else np.asarray(rows)


class Vectors(Modality):
    name = "features"
    batch_size = 2048

    def suits(self, cells: pd.Series) -> bool:
        return bool(np.mean(list(map(_is_vector, cells))) > 0.5)

    def outweighs_a_table(self, cells: pd.Series) -> bool:
        first = as_vector(cells.iloc[0])
        return isinstance(first, str) or np.size(first) >= NARROWEST_EMBEDDING

    def inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        column = frame[layout.input]
        rounded = vectors(column)
        exact = vectors(column.iloc[:: 1 + len(column) // SAMPLED_CELLS], in_double=True)
        lies_far = layout.rules > 1 and origin_of(np.asarray(exact)).any()
        return vectors(column, in_double=True) if lies_far else rounded

    def new_inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        return vectors(frame[layout.input], in_double=True)

    def encoder(
        self, train: Inputs, layout: Layout, types: ColumnTypes, side: int | None
    ) -> Encoder:
        if train.dtype != np.float64:
            return VectorEncoder(list(train.shape[1:]))
        sample = np.asarray(train[:: 1 + len(train) // SAMPLED_CELLS])
        return VectorEncoder(list(train.shape[1:]), origin_of(sample).tolist())


class PixelArrays(Vectors):
    """Reads images given as float arrays of shape (3, height, width), without resizing them."""

    name = "pixels"
    default_source = "autoencoder"
    has_pictures = True
