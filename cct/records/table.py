"""The records as one Parquet table with a fixed schema."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cct.atomic import replacing
from cct.config import AUTO, NUMERIC_PARAMETERS, PARAMETERS
from cct.labels import Schema
from cct.metric_names import all_metrics
from cct.records.record import Record

TABLE_FORMAT = 1
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}


def table_schema(schema: Schema) -> pa.Schema:
    metrics = all_metrics(schema.names(), any_must_go=bool(schema.names("suppress")))
    columns = {
        **dict.fromkeys(("trial_id", "phase", "baseline", "status", "error"), pa.string()),
        "seed": pa.int64(),
        "replicate": pa.int64(),
        "seconds": pa.float64(),
        "node": pa.string(),
        "device": pa.string(),
        "gpu_share": pa.float64(),
        **{name: _ARROW_TYPES[NUMERIC_PARAMETERS.get(name, str)] for name in PARAMETERS},
        "zb_auto": pa.bool_(),
        "suppress": pa.list_(pa.string()),
        "collapsed": pa.bool_(),
        **{f"gate/{name}": pa.float64() for name in schema.names("search")},
        **{f"suppression_rate/{name}": pa.float64() for name in schema.names("search")},
        **{f"val_{name}": pa.float64() for name in metrics},
    }
    return pa.schema(columns, metadata={"cct_format": str(TABLE_FORMAT)})


def _row(record: Record) -> dict[str, Any]:
    return {
        **vars(record.job),
        **vars(record),
        **record.params(),
        "zb_auto": record.job.config.zb == AUTO,
        **{
            f"suppression_rate/{name}": rate
            for name, rate in (record.suppression_rates or {}).items()
        },
        **{f"gate/{name}": value for name, value in (record.gates or {}).items()},
        **{f"val_{name}": value for name, value in record.metrics.items()},
    }


def to_table(records: Sequence[Record], schema: Schema) -> pa.Table:
    return pa.Table.from_pylist([_row(record) for record in records], schema=table_schema(schema))


def write_parquet(table: pa.Table, path: Path) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        pq.write_table(table, file)
