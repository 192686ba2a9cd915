"""Reading Parquet and Arrow files, with the class names that Hugging Face stores in them."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cct.data.layout import DataFile, Layout
from cct.data.tables.class_names import CLASS_NAMES
from cct.data.tables.dialect import TYPED, tidy
from cct.data.tables.files import open_bytes
from cct.data.tables.grid import check_column_count


def _is_data(column: str) -> bool:
    return not column.startswith("__index_level_")


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return {
        tidy(name): list(map(str, feature["names"]))
        for name, feature in (stored.get("info", {}).get("features") or {}).items()
        if isinstance(feature, dict)
        and feature.get("names")
        and name in schema.names
        and pa.types.is_integer(schema.field(name).type)
    }


def frame_from_arrow(table: pa.Table) -> pd.DataFrame:
    data = table.select([i for i, name in enumerate(table.column_names) if _is_data(name)])
    frame: pd.DataFrame = data.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    frame.attrs |= {CLASS_NAMES: _class_names(table.schema), TYPED: True}
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def read_parquet(file: DataFile, _: Layout) -> pd.DataFrame:
    with open_bytes(file.path) as content:
        opened = pq.ParquetFile(content)
        check_column_count(sum(map(_is_data, opened.schema_arrow.names)), file.path)
        return frame_from_arrow(opened.read())


def read_arrow(file: DataFile, _: Layout) -> pd.DataFrame:
    """Reads a Feather file, or the Arrow stream that Hugging Face's `save_to_disk` writes."""
    with open_bytes(file.path) as opened:
        content = opened.read()
    reader = pa.ipc.open_file if content.startswith(b"ARROW1") else pa.ipc.open_stream
    table = reader(content).read_all()
    check_column_count(table.num_columns, file.path)
    return frame_from_arrow(table)
