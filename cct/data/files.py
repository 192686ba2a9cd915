"""Reading a table from CSV, TSV, Parquet, JSON Lines, xlsx or npz. Cells stay as written."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from cct.data.cells import fold, tidy
from cct.data.grid import TOP_LINES, Line, frame_from_lines
from cct.data.layout import Layout
from cct.errors import InputError, first_line, not_one_of

SEPARATORS = "\t;|,"
ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
LONGEST_CELL = 10_000_000
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"7z\xbc\xaf", b"\xd0\xcf\x11\xe0", b"\xfd7zXZ")


def refuse_web_page(path: Path, start: bytes) -> None:
    if re.match(
        rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head)", start, re.IGNORECASE
    ):
        raise InputError(
            f"{path} is an HTML page saved under this name, as a failed download leaves. "
            "Download the file again."
        )


def opening_bytes(path: Path) -> bytes:
    """The first bytes of a file that exists, can be read, and is no web page."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Correct the path.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read as a file: {error.strerror}. Correct the path."
        ) from None
    refuse_web_page(path, start)
    if not start:
        raise InputError(f"{path} is empty. Export or download it again.")
    return start


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    content = path.read_bytes()
    if encoding is None:
        # The first that fits wins. A statistical guess can take good UTF-8 for something else.
        decoded = UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup
        content, encoding = (decoded or "").encode(), "utf_8"
    try:
        is_utf8 = fold(encoding).replace("-", "_") in ("utf_8", "utf8")
        return io.TextIOWrapper(
            io.BytesIO(content), "utf_8_sig" if is_utf8 else encoding, newline=""
        )
    except LookupError:
        raise InputError(
            f"data.encoding: '{encoding}' is unknown. Give one such as cp1251."
        ) from None


def _separator(top: list[str], expected: Sequence[str]) -> str:
    """The one that lays bare the expected names, and then gives most lines the same width."""
    wanted = set(map(fold, expected))

    def fit(separator: str) -> tuple[int, float]:
        rows = [row for row in csv.reader(top, delimiter=separator, skipinitialspace=True) if row]
        if not rows:
            return 0, 0.0
        named = max(len(wanted & set(map(fold, row))) for row in rows)
        widths = Counter(map(len, rows))
        width = max(widths, key=lambda each: (widths[each], each))
        is_whole_header = any(len(row) == 1 and fold(row[0]) in wanted for row in rows)
        return named, widths[width] / len(rows) * (width > 1 or is_whole_header)

    fits = {separator: fit(separator) for separator in SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    return best if fits[best][1] else ","


def _delimited(path: Path, layout: Layout, expected: Sequence[str]) -> pd.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    text = open_text(path, layout.encoding)
    top = list(islice(text, TOP_LINES))
    separator = layout.separator or _separator(top, [*expected, *(layout.columns or ())])

    def lines(quoting: Any) -> Iterator[Line]:
        text.seek(0)
        reader = csv.reader(
            text, delimiter=separator, skipinitialspace=True, strict=True, quoting=quoting
        )
        number = 1
        try:
            for cells in reader:
                yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise csv.Error(f"line {number}: a quote is out of place ({error})") from None

    try:
        frame = frame_from_lines(lines(csv.QUOTE_MINIMAL), layout, expected, str(path), "line")
        frame.attrs["separator"] = separator
        return frame
    except csv.Error as error:
        if separator == "\t":  # Many tools write tab-separated text without any quoting.
            return frame_from_lines(lines(csv.QUOTE_NONE), layout, expected, str(path), "line")
        raise InputError(f"{path}, {error}. Close it, or double it inside a quoted cell.") from None


def _sheet(path: Path, layout: Layout, expected: Sequence[str]) -> pd.DataFrame:
    import openpyxl

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = {sheet.title: sheet for sheet in book.worksheets}
        if layout.sheet is not None and layout.sheet not in sheets and len(sheets) > 1:
            raise not_one_of(f"data.sheet, in {path}", "sheet", layout.sheet, sheets)

        def lines(sheet: Any) -> list[Line]:
            sheet.reset_dimensions()
            rows = [
                ["" if c is None else str(c) for c in row]
                for row in sheet.iter_rows(values_only=True)
            ]
            width = max(map(len, rows), default=0)
            return [(number, row + [""] * (width - len(row))) for number, row in enumerate(rows, 1)]

        chosen = [title for title in sheets if layout.sheet == title or layout.sheet not in sheets]
        grids = {title: lines(sheets[title]) for title in chosen}
    wanted = set(map(fold, expected))
    named = {
        title: max(
            (len(wanted & set(map(fold, cells))) for _, cells in grid[:TOP_LINES]), default=-1
        )
        for title, grid in grids.items()
    }
    best = [title for title, count in named.items() if count == max(named.values())]
    if len(best) > 1:
        raise InputError(
            f"{path} has several sheets that could hold the data: {', '.join(best)}. Set "
            "`data.sheet`."
        )
    return frame_from_lines(grids[best[0]], layout, expected, str(path), "row")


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
    frame = pd.DataFrame(
        {
            name: list(a)
            if a[:1].size > 1
            else a.ravel().astype(str)
            if a.dtype.kind == "S"
            else a.ravel()
            for name, a in arrays.items()
        }
    )
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


_READERS: dict[str, tuple[Callable[[Path, Layout, Sequence[str]], pd.DataFrame], str]] = {
    ".parquet": (_parquet, "row"),
    ".pq": (_parquet, "row"),
    ".xlsx": (_sheet, "row"),
    ".xlsm": (_sheet, "row"),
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
    reader, unit = _READERS.get(path.suffix.lower(), (_delimited, "line"))
    if reader is _delimited and start.startswith(_ARCHIVES):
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
