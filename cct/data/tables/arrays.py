"""Reading NumPy and safetensors files as tables, with each array as one column."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
from numpy.typing import NDArray

from cct.core.errors import InputError
from cct.data.layout import DataFile, Layout
from cct.data.tables.files import open_bytes
from cct.data.tables.grid import check_column_count

VECTOR_COLUMN = "vectors"


def _as_column(array: NDArray[Any]) -> Any:
    if array[:1].size > 1:
        return list(array)
    return array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()


def _frame(arrays: dict[str, NDArray[Any]], path: Path, layout: Layout) -> pd.DataFrame:
    check_column_count(len(arrays), path)
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"{path}: the arrays differ in length, {lengths}. Give one entry a row in each."
        )
    if len(arrays) == 1 and layout.kind != "table":
        # A single array is taken as the input if its rows are vectors, and otherwise as the target.
        ((name, array),) = arrays.items()
        arrays = {(layout.input or name) if array[:1].size > 1 else layout.target or name: array}
    frame = pd.DataFrame({name: _as_column(array) for name, array in arrays.items()})
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def read_numpy(file: DataFile, layout: Layout) -> pd.DataFrame:
    with open_bytes(file.path) as content:
        try:
            loaded = np.load(content, allow_pickle=False)
            arrays = {VECTOR_COLUMN: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError as error:
            if "Object arrays" not in str(error):
                raise
            raise InputError(
                f"{file.path} holds Python objects, which cct never unpickles. Save text with "
                "`.astype(str)`."
            ) from None
    return _frame(arrays, file.path, layout)


def read_safetensors(file: DataFile, layout: Layout) -> pd.DataFrame:
    with open_bytes(file.path) as content:
        tensors = safetensors.torch.load(content.read())
    # NumPy has no bfloat16.
    arrays = {n: (t.float() if t.is_floating_point() else t).numpy() for n, t in tensors.items()}
    return _frame(dict(sorted(arrays.items())), file.path, layout)
