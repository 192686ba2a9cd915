"""The records as one Parquet table with a fixed schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cct.core.parameters import AUTO, Parameter
from cct.records.record import Record

TABLE_FORMAT = 1
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string()}


@dataclass(frozen=True)
class TrialColumns:
    """The columns that a workflow adds to the table of trials and to TensorBoard."""

    parameters: Sequence[Parameter]
    metrics: Sequence[str]
    main_metrics: Sequence[str]
    """The metrics that TensorBoard's table of trials lists."""
    gated: Sequence[str] = ()
    """The concepts for which a trial may learn a gate, which decides whether to suppress them."""


def table_schema(shown: TrialColumns) -> pa.Schema:
    columns = {
        **dict.fromkeys(("trial_id", "phase", "baseline", "status", "error"), pa.string()),
        "seed": pa.int64(),
        "replicate": pa.int64(),
        "on_sample": pa.bool_(),
        "seconds": pa.float64(),
        "node": pa.string(),
        "device": pa.string(),
        "gpu_share": pa.float64(),
        **{parameter.name: _ARROW_TYPES[parameter.kind] for parameter in shown.parameters},
        "zb_auto": pa.bool_(),
        "suppress": pa.list_(pa.string()),
        "collapsed": pa.bool_(),
        **{f"gate/{name}": pa.float64() for name in shown.gated},
        **{f"suppression_rate/{name}": pa.float64() for name in shown.gated},
        **{f"val_{name}": pa.float64() for name in shown.metrics},
    }
    return pa.schema(columns, metadata={"cct_format": str(TABLE_FORMAT)})


def _row(record: Record) -> dict[str, Any]:
    return {
        **vars(record.job),
        **vars(record),
        **record.params(),
        "zb_auto": record.job.recipe.params.get("zb") == AUTO,
        **{
            f"suppression_rate/{name}": rate
            for name, rate in (record.suppression_rates or {}).items()
        },
        **{f"gate/{name}": value for name, value in (record.gates or {}).items()},
        **{f"val_{name}": value for name, value in record.metrics.items()},
    }


def to_table(records: Sequence[Record], columns: pa.Schema) -> pa.Table:
    return pa.Table.from_pylist([_row(record) for record in records], schema=columns)


def parquet_bytes(table: pa.Table) -> bytes:
    content = BytesIO()
    pq.write_table(table, content)
    return content.getvalue()
