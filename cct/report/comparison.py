"""A matrix's answers side by side: each model's test figures, over the seeds of each setting."""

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
    """The columns of a matrix's axes, other than seeds."""
    return [c for c in frame if c.startswith(SETTING) and c.removeprefix(SETTING) not in SEED_AXES]


def as_label(value: Any) -> Any:
    """Numbers stay numbers, so that they can be an axis of a figure."""
    return value if isinstance(value, int | float) and not isinstance(value, bool) else shown(value)


def over_seeds(summary: dict[str, Any], metric: str) -> pd.DataFrame:
    """One row for each setting and model, with the `mean`, `min`, `max` and `count` of `metric`."""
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
