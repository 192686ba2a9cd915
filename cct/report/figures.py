"""Writing the charts of a sweep or a matrix, each as a PNG with its data in a CSV."""

from collections.abc import Iterator
from itertools import chain

import pandas as pd

from cct.core.spreadsheets import csv_bytes
from cct.records.folder import FIGURES
from cct.records.outputs import Outputs
from cct.records.results import Results
from cct.report.charts import Chart
from cct.report.comparison import SETTING, as_label, compared_metrics, over_seeds, setting_columns
from cct.report.sweep_report import SweepReport

ACROSS_SEEDS = "mean and range"


def varying_labels(frame: pd.DataFrame, columns: list[str]) -> pd.Series:
    """Label each row with its values in those of `columns` that vary."""
    texts = frame[columns].map(lambda value: str(as_label(value)), na_action="ignore").fillna("")
    varying = [column for column in columns if texts[column].nunique() > 1]
    return pd.Series(
        [", ".join(filter(None, row)) for row in texts[varying].to_numpy()], frame.index
    )


def _without_repeats(numbers: pd.DataFrame) -> pd.DataFrame:
    """Label each plotted series, and plot a baseline once if no setting changes its scores."""
    parts = []
    for model, rows in numbers.groupby("model", sort=False):
        is_shared = (
            model != "winner" and (rows.groupby(["panel", "x"])["mean"].nunique() <= 1).all()
        )
        names = [model if is_shared or not name else f"{name}: {model}" for name in rows["series"]]
        parts.append(rows.assign(series=names).drop_duplicates(["panel", "series", "x"]))
    return pd.concat(parts)


def _by_setting(results: Results, report: type[SweepReport]) -> Iterator[Chart]:
    summary = results.summary or {}
    if "sweeps" not in summary:
        return
    metrics = compared_metrics(summary, report)
    numbers = pd.concat(
        (over_seeds(summary, m).assign(panel=m) for m in metrics), ignore_index=True
    )
    numbers = numbers[numbers["count"] > 0]
    axes = [axis for axis in setting_columns(numbers) if numbers[axis].nunique() > 1]
    along = next((axis for axis in axes if pd.api.types.is_numeric_dtype(numbers[axis])), None)
    if along is None:
        numbers = numbers.assign(x=varying_labels(numbers, axes), series=numbers["model"])
    else:
        others = [axis for axis in axes if axis != along]
        numbers = _without_repeats(
            numbers.assign(x=numbers[along], series=varying_labels(numbers, others))
        )
    if len(numbers):
        yield Chart(
            name="by_setting",
            title=f"On test ({ACROSS_SEEDS} over seeds)",
            x_label=(along or "").removeprefix(SETTING),
            y_label="",
            numbers=numbers[["panel", "series", "x", "mean", "min", "max", "count"]],
            as_lines=along is not None,
        )


def write_figures(results: Results, report: type[SweepReport], outputs: Outputs) -> None:
    for chart in chain(report.charts(results), _by_setting(results, report)):
        outputs.write(f"{FIGURES}/{chart.name}.png", chart.png())
        outputs.write(f"{FIGURES}/{chart.name}.csv", csv_bytes(chart.numbers))
