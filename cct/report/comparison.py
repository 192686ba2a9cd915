"""Comparing the sweeps of a matrix: each model's test metrics, aggregated over seeds."""

from typing import Any

import pandas as pd

from cct.report.sweep_report import SweepReport
from cct.spec.matrix import SEED_AXES, shown

SETTING = "matrix/"


def compared_metrics(summary: dict[str, Any], report: type[SweepReport]) -> list[str]:
    named = (
        name
        for sweep in summary["sweeps"]
        for name in (*sweep["objectives"], *sweep["constraints"])
    )
    return list(dict.fromkeys([*map(report.headline_of, summary["sweeps"]), *named]))


def setting_columns(frame: pd.DataFrame) -> list[str]:
    """List the columns that hold the settings which a matrix varies, other than seeds."""
    return [c for c in frame if c.startswith(SETTING) and c.removeprefix(SETTING) not in SEED_AXES]


def as_label(value: Any) -> Any:
    """Turn a setting into a label. Numbers are kept, so that they can form a chart's axis."""
    return value if isinstance(value, int | float) and not isinstance(value, bool) else shown(value)


def over_seeds(summary: dict[str, Any], metric: str) -> pd.DataFrame:
    """Aggregate a test metric over seeds, with one row for each setting and model."""
    rows = pd.DataFrame(
        {
            **{f"{SETTING}{axis}": as_label(value) for axis, value in sweep["settings"].items()},
            "model": name,
            "value": ((model or {}).get("test", {}).get(metric) or {}).get("mean", float("nan")),
        }
        for sweep in summary["sweeps"]
        for name, model in {"winner": sweep["winner"], **sweep["baselines"]}.items()
    )
    grouped = rows.groupby([*setting_columns(rows), "model"], sort=False)["value"]
    return grouped.agg(["mean", "min", "max", "count"]).reset_index()
