"""Reading a table in any format. Cells stay as they were written."""

import json
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cct.data.cells import tidy
from cct.data.delimited import read_delimited
from cct.data.files import open_text, opening_bytes
from cct.data.layout import Layout
from cct.data.sheets import read_sheet
from cct.errors import InputError, first_line

_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"7z\xbc\xaf", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ")


def _json_lines(path: Path, layout: Layout, _: Sequence[str]) -> pd.DataFrame:
    lines = list(open_text(path, layout.encoding))
    is_array = next((line.lstrip() for line in lines if line.strip()), "").startswith("[")
    records: dict[int, Any] = {}
    number = 0
    try:
        if is_array:
            records = dict(enumerate(json.loads("".join(lines)), 1))
        else:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    records[number] = json.loads(line)
    except (json.JSONDecodeError, RecursionError) as error:
        number = getattr(error, "lineno", 1) if is_array else number
        raise InputError(
            f"{path}, line {number} is not JSON ({getattr(error, 'msg', 'nested too deeply')}): "
            f"{lines[number - 1].strip():.60}. Give one object on each line, and nothing else."
        ) from None
    for number, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{path}, line {number} is no JSON object. Give one on each line.")
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _parquet(path: Path, *_: object) -> pd.DataFrame:
    with path.open("rb") as file:
        table = pq.ParquetFile(file).read()
    table = table.select(
        [i for i, name in enumerate(table.column_names) if not name.startswith("__index_level_")]
    )
    frame: pd.DataFrame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _as_column(array: NDArray[Any]) -> Any:
    if array[:1].size > 1:
        return list(array)
    return array.ravel().astype(str) if array.dtype.kind == "S" else array.ravel()


def _arrays(path: Path, *_: object) -> pd.DataFrame:
    with np.load(path, allow_pickle=False) as archive:
        try:
            arrays = {name: archive[name] for name in archive.files}
        except ValueError:
            raise InputError(
                f"{path} holds Python objects, which cct never unpickles. Save text with "
                "`.astype(str)`."
            ) from None
    arrays = {name: array for name, array in arrays.items() if array.ndim}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(
            f"{path}: the arrays differ in length, {lengths}. Give one entry a row in each."
        )
    frame = pd.DataFrame({name: _as_column(array) for name, array in arrays.items()})
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


_READERS: dict[str, tuple[Callable[[Path, Layout, Sequence[str]], pd.DataFrame], str]] = {
    ".parquet": (_parquet, "row"),
    ".pq": (_parquet, "row"),
    ".xlsx": (read_sheet, "row"),
    ".xlsm": (read_sheet, "row"),
    ".npz": (_arrays, "row"),
    ".jsonl": (_json_lines, "line"),
    ".ndjson": (_json_lines, "line"),
    ".json": (_json_lines, "line"),
}


def _with_distinct_names(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drops nameless empty columns and exact copies, and refuses other repeated names."""
    kept: dict[str, int] = {}
    for position, given in enumerate(frame.columns):
        name, column = tidy(str(given)), frame.iloc[:, position]
        if not name and (column.fillna("").astype(str).str.strip() == "").all():
            continue
        name = name or f"column {position + 1}"
        if name not in kept:
            kept[name] = position
        elif not column.equals(frame.iloc[:, kept[name]]):
            raise InputError(
                f"{path}: columns {kept[name] + 1} and {position + 1} are both called '{name}', "
                "and differ. Rename one."
            )
    return frame.iloc[:, list(kept.values())].set_axis(list(kept), axis="columns")


def read_table(path: Path, layout: Layout, expected: Sequence[str]) -> pd.DataFrame:
    """The rows, indexed by where they stand. `expected` column names help to find the header."""
    start = opening_bytes(path)
    reader, unit = _READERS.get(path.suffix.lower(), (read_delimited, "line"))
    if reader is read_delimited and start.startswith(_ARCHIVES):
        raise InputError(
            f"{path} is an archive or an old Excel file. Unpack it, or save it as xlsx or CSV."
        )
    try:
        frame = reader(path, layout, expected)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not text in {layout.encoding}. "
            "Save it as UTF-8, or correct `data.encoding`."
        ) from None
    except (
        pa.ArrowException,
        zipfile.BadZipFile,
        OSError,
        ValueError,
        KeyError,
        TypeError,
    ) as error:
        raise InputError(
            f"{path} is damaged, or is no {path.suffix} file ({first_line(error)}). Export it "
            "again."
        ) from None
    if frame.empty:
        raise InputError(f"{path} has no rows of data. Export it again.")
    return located(_with_distinct_names(frame, path), f"{path}, {unit}")


def located(frame: pd.DataFrame, file_and_unit: str) -> pd.DataFrame:
    """Index the rows so that `cells.place` can say where each one came from."""
    return frame.set_axis(pd.MultiIndex.from_product([[file_and_unit], frame.index]))
