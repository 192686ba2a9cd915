"""Reading DataFrames and Hugging Face data sets that a spec gives in place of a path."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import pandas as pd
import pyarrow as pa
from PIL import Image

from cct.core.errors import InputError
from cct.data.layout import DataFile, Layout
from cct.data.tables.arrow import frame_from_arrow
from cct.data.tables.class_names import with_known_codes
from cct.data.tables.dialect import TYPED
from cct.data.tables.formats import located, with_distinct_names
from cct.data.tables.grid import check_column_count
from cct.spec.schema import MEMORY_PREFIX, SPLITS

_KEYS = ("path", *SPLITS)
_held: ContextVar[Mapping[str, Any] | None] = ContextVar("tables", default=None)


def _is_table(value: Any) -> bool:
    return isinstance(value, pd.DataFrame) or any(
        hasattr(value, name) for name in ("select_columns", "__arrow_c_stream__")
    )


@contextmanager
def holding_tables(spec: Any, overrides: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields the spec and its overrides, with each in-memory table replaced by a placeholder path.

    Within the `with` block, reading such a path returns the table.
    """
    tables: dict[str, Any] = {}

    def named(key: str, value: Any) -> Any:
        if value is None or isinstance(value, str | os.PathLike) or key not in _KEYS:
            return value
        parts = value.values() if isinstance(value, Mapping) and value else [value]
        if not all(map(_is_table, parts)):
            raise InputError(
                f"data.{key} is a {type(value).__name__}. Give a path, a DataFrame or a Hugging "
                "Face data set. For arrays, use an estimator such as cct.ConceptClassifier."
            )
        tables[f"{MEMORY_PREFIX}{key}"] = value
        return f"{MEMORY_PREFIX}{key}"

    if _is_table(spec):
        raise InputError(
            'The first argument is a spec. Put the table in one: {"data": {"path": frame, '
            '"target": ...}, "concepts": ...}.'
        )
    if isinstance(spec, Mapping) and "data" in spec:
        data = {"path": spec["data"]} if _is_table(spec["data"]) else spec["data"]
        if isinstance(data, Mapping):
            spec = {**spec, "data": {key: named(key, value) for key, value in data.items()}}
    overrides = {
        key: named(key[len("data.") :], value) if str(key).startswith("data.") else value
        for key, value in overrides.items()
    }
    token = _held.set(tables)
    try:
        yield spec, overrides
    finally:
        _held.reset(token)


def _as_file(cell: Any) -> Any:
    if not isinstance(cell, Image.Image):
        return cell
    # PNG and TIFF are both lossless, and TIFF supports the colour modes that PNG lacks.
    kind = "PNG" if cell.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else "TIFF"
    content = io.BytesIO()
    cell.save(content, kind, exif=cell.getexif(), compress_level=1)
    return content.getvalue()


def _frame(table: Any, where: str) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        frame = table.reset_index(drop=True)
        frame.attrs = {**frame.attrs, TYPED: True}
        for place, (_, cells) in enumerate(frame.items()):
            if cells.dtype == object and any(isinstance(cell, Image.Image) for cell in cells):
                frame.isetitem(place, cells.map(_as_file))
        return frame
    if hasattr(table, "with_format") and not hasattr(table, "__len__"):
        raise InputError(f"{where} is a streaming data set. Load it without `streaming=True`.")
    arrow = table.with_format("arrow")[:] if hasattr(table, "with_format") else pa.table(table)
    return frame_from_arrow(arrow).reset_index(drop=True)


def held_parts(file: DataFile, layout: Layout) -> list[tuple[str | None, pd.DataFrame]]:
    """Returns the name (or None) and the rows of each split of an in-memory table."""
    if (given := (_held.get() or {}).get(str(file.path))) is None:
        raise InputError(
            f"This sweep's data.{str(file.path).removeprefix(MEMORY_PREFIX)} was a table in "
            "memory, which is not stored. Give it to `cct.sweep` again."
        )
    parts = []
    for split, table in given.items() if isinstance(given, Mapping) else [(None, given)]:
        where = ", ".join(map(str, filter(None, [file.path, split])))
        frame = _frame(table, where)
        if frame.empty:
            raise InputError(f"{where} has no rows. Give a table that has some.")
        check_column_count(frame.shape[1], file.path)
        frame = with_known_codes(with_distinct_names(frame, file.path), layout)
        parts.append((split and str(split), located(frame, f"{where}, row")))
    return parts
