"""Choosing the reader for a table file, and reporting its errors. Cells are parsed later."""

import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from safetensors import SafetensorError

from cct.core.errors import InputError, first_line
from cct.data.layout import DataFile, Layout
from cct.data.tables.arrays import read_numpy, read_safetensors
from cct.data.tables.arrow import read_arrow, read_parquet
from cct.data.tables.class_names import with_known_codes
from cct.data.tables.delimited import read_delimited
from cct.data.tables.dialect import tidy
from cct.data.tables.files import data_suffix, first_bytes, open_text
from cct.data.tables.grid import check_column_count
from cct.data.tables.sheets import read_sheet

EMPTY_ROWS = "empty_rows"
"""The key in `DataFrame.attrs` that holds the positions of the empty rows that were skipped."""
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"7z\xbc\xaf", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ")


def _json_lines(file: DataFile, layout: Layout) -> pd.DataFrame:
    path, lines = file.path, list(open_text(file, layout.encoding))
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
    check_column_count(len(set().union(*records.values())), path)
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _arff(file: DataFile, layout: Layout) -> pd.DataFrame:
    from scipy.io import arff

    text = io.StringIO(open_text(file, layout.encoding).read(), newline=None)
    try:
        rows, header = arff.loadarff(text)
    except (ValueError, OSError, NotImplementedError, IndexError, StopIteration) as error:
        raise InputError(
            f"{file.path} cannot be read as ARFF ({first_line(error)}). Sparse rows, string "
            "attributes and values outside ASCII are not supported: save the file as CSV."
        ) from None
    check_column_count(len(header.names()), file.path)
    columns = {
        name: pd.Categorical(rows[name].astype(str)) if kind == "nominal" else rows[name]
        for name, kind in zip(header.names(), header.types(), strict=True)
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(rows) + 1))


class Format(NamedTuple):
    name: str
    read: Callable[[DataFile, Layout], pd.DataFrame]
    unit: str = "row"
    """Gives the word, `row` or `line`, by which error messages point into the file."""


DELIMITED = Format("delimited", read_delimited, "line")
FORMATS = {
    **dict.fromkeys((".parquet", ".pq"), Format("parquet", read_parquet)),
    **dict.fromkeys((".arrow", ".feather"), Format("arrow", read_arrow)),
    **dict.fromkeys((".csv", ".tsv"), DELIMITED),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), Format("json", _json_lines, "line")),
    **dict.fromkeys((".xlsx", ".xlsm"), Format("sheet", read_sheet)),
    ".arff": Format("arff", _arff),
    **dict.fromkeys((".npz", ".npy"), Format("arrays", read_numpy)),
    ".safetensors": Format("arrays", read_safetensors),
}
"""Maps file extensions to readers. Any other extension is read as delimited text.

If a folder mixes formats, only the one that comes first here is read.
"""


def format_of(path: Path) -> Format:
    return FORMATS.get(data_suffix(path), DELIMITED)


def with_distinct_names(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drops unnamed empty columns and duplicate columns. Refuses other repeats of a name."""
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


_DAMAGE = (pa.ArrowException, zipfile.BadZipFile, zlib.error, lzma.LZMAError, SafetensorError)
_OTHER_FAULTS = (OSError, EOFError, RuntimeError, ValueError, KeyError, TypeError)


@contextmanager
def explaining_faults(path: Path) -> Iterator[None]:
    """Turns whatever a reader raises for a missing, packed or damaged file into an `InputError`."""
    start = first_bytes(path)
    try:
        kind = format_of(path)
        if kind is DELIMITED and (data_suffix(path) == path.suffix.lower() != ".zip"):
            if start.startswith(_ARCHIVES):
                raise InputError(
                    f"{path} is an archive or an old Excel file. Unpack it, or save it as xlsx or "
                    "CSV."
                )
        elif data_suffix(path) in (".tar", ".xls"):
            raise InputError(f"{path} holds an archive or an old Excel file. Unpack it.")
        yield
    except InputError:
        raise
    except (*_DAMAGE, *_OTHER_FAULTS) as error:
        raise InputError(
            f"{path} is damaged, or is no {path.suffix} file ({first_line(error)}). Export it "
            "again."
        ) from None


def read_table(file: DataFile, layout: Layout) -> pd.DataFrame:
    """Reads one file into a frame whose index holds each row's file and line."""
    path = file.path
    with explaining_faults(path):
        kind = format_of(path)
        frame = kind.read(file, layout)
    if kind.name in ("delimited", "sheet") and not file.every_row and frame.iloc[:, 0].hasnans:
        is_filled = frame.iloc[:, 0].notna()
        frame = frame[is_filled]
        frame.attrs[EMPTY_ROWS] = tuple(np.flatnonzero(~is_filled))
    if frame.empty:
        raise InputError(f"{path} has no rows of data. Export it again.")
    frame = with_known_codes(with_distinct_names(frame, path), layout)
    return located(frame, f"{path}, {kind.unit}")


def located(frame: pd.DataFrame, file_and_unit: str) -> pd.DataFrame:
    """Indexes the rows by file and line, so that error messages can point to a cell."""
    return frame.set_axis(pd.MultiIndex.from_product([[file_and_unit], frame.index]))
