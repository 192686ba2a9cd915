"""Reading one file or folder of any kind, and taking the model's inputs out of its rows."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct import limits
from cct.data.cells import place
from cct.data.files import opening_bytes
from cct.data.image_sets import (
    image_suffixes,
    is_celeba,
    join_labels,
    read_celeba,
    read_class_folders,
)
from cct.data.layout import Layout, find_column
from cct.data.tables import read_table
from cct.errors import InputError

Inputs: TypeAlias = pd.DataFrame | NDArray[Any]
"""A table's input columns; or an array of image paths, painted images, texts or numbers."""

IMAGE_KINDS = ("images", "celeba", "waterbirds", "mnist", "emnist")
FILE_COLUMN = "file"


def read_rows(
    path: Path, layout: Layout, expected: Sequence[str], labels: Path | None = None
) -> tuple[pd.DataFrame, Path]:
    """The rows, and the folder that their image paths start at."""
    if layout.kind not in IMAGE_KINDS:
        return read_table(path, layout, expected), path.parent
    if not path.exists():
        opening_bytes(path)
    if path.is_dir() and layout.kind == "waterbirds" and (path / "metadata.csv").exists():
        path /= "metadata.csv"
    if layout.kind == "celeba" and (path.suffix == ".zip" or is_celeba(path)):
        return read_celeba(path, layout), path
    if not path.is_dir():
        if path.suffix.lower() in image_suffixes():
            raise InputError(f"{path} is one image. Give its folder, or a table of image paths.")
        root = path.parent / (layout.root or "")
        return read_table(path, layout, expected), root if root.is_dir() else path.parent
    layout = replace(layout, input=layout.input or FILE_COLUMN)
    frame = read_class_folders(path, layout)
    if labels is not None:
        frame = join_labels(frame, labels, layout, [str(layout.input), *expected])
    return frame, path


def texts(column: pd.Series) -> pd.Series:
    cells = column.astype(object).where(column.notna(), "").map(str)
    return cells.astype(object)


def image_paths(column: pd.Series, folder: Path) -> pd.Series:
    cells = texts(column).str.strip()
    if (blank := (cells == "").to_numpy()).any():
        raise InputError(
            f"{place(column, int(blank.argmax()))} names no image. Fill it in, or remove the row."
        )
    return cells.map(lambda cell: os.path.join(folder, cell.replace("\\", "/"))).astype(object)


def vectors(column: pd.Series) -> NDArray[np.float32]:
    def refuse(row: int, problem: str) -> InputError:
        return InputError(f"{place(column, row)} {problem}")

    shape = np.shape(column.iloc[0])
    if np.prod(shape) > limits.FEATURE_WIDTH:
        raise refuse(
            0,
            f"has {np.prod(shape):,} numbers, past the limit of {limits.FEATURE_WIDTH:,}. Pool or "
            "project them.",
        )
    stacked = np.empty((len(column), *shape), dtype=np.float32)
    for row, cell in enumerate(column):
        try:
            vector = np.asarray(cell, dtype=np.float32)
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
        stacked[row] = vector
    if (bad := ~np.isfinite(stacked).reshape(len(stacked), -1).all(1)).any():
        raise refuse(
            int(bad.argmax()),
            f"holds NaN or infinity, as {bad.sum():,} rows do. Fill or remove them.",
        )
    return stacked


def guess_input(frame: pd.DataFrame, kind: str, taken: Sequence[str]) -> str | None:
    """The one column that holds vectors, image paths or long texts, if there is just one."""
    suffixes = tuple(image_suffixes())
    tests = {
        "features": lambda cells: np.mean([np.ndim(cell) > 0 for cell in cells]) > 0.5,
        "images": lambda cells: (
            np.mean([str(cell).strip().lower().endswith(suffixes) for cell in cells]) > 0.5
        ),
        "text": lambda cells: (
            np.mean([len(c.split()) if isinstance(c, str) else 0 for c in cells]) >= 5
        ),
    }
    found = [
        str(name)
        for name, column in frame.head(200).items()
        if find_column(taken, str(name)) is None and column.count() and tests[kind](column.dropna())
    ]
    return found[0] if len(found) == 1 else None


def take(inputs: Inputs, rows: slice | NDArray[Any]) -> Inputs:
    return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[rows]
