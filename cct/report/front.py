"""The data of the trade-off plots: validation scores, the Pareto front and the constraints."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cct.metrics import metric_of, sign
from cct.report.scales import Scale
from cct.report.sweep_report import SweepReport

MOST_PLOTS = 4
"""More trade-off plots would push the rest of the HTML report too far down."""

Point = tuple[float, float]


@dataclass(frozen=True)
class Plot:
    across: str
    up: str
    x: Scale
    y: Scale
    trials: list[Point]
    front: list[Point]
    line: list[Point]
    """The points that are Pareto-optimal on the two plotted metrics, to be joined by a line."""
    models: dict[str, Point]
    bounds: dict[str, list[tuple[str, float]]]
    """The constraints on the two plotted metrics, as pairs such as `("max", 0.1)`."""


def _undominated(trials: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    columns = [f"val_{metric}" for metric in metrics]
    trials = trials[~trials["collapsed"].eq(True)].dropna(subset=columns)
    scores = trials[columns].to_numpy(float) * [sign(metric) for metric in metrics]
    kept: list[int] = []
    # In this order, no trial is dominated by a later one.
    for row in np.lexsort(-scores.T[::-1]):
        if not (scores[kept] >= scores[row]).all(1).any():
            kept.append(int(row))
    return trials.iloc[kept]


def _is_from_summary(sweep: SweepReport) -> bool:
    return bool(sweep.summary and sweep.summary["front"] and not sweep.trials_since_answer)


def front_trials(sweep: SweepReport) -> pd.DataFrame:
    """Return the trials on the Pareto front, best first. An outdated front is recomputed."""
    trials, metrics = sweep.scored, sweep.front_metrics
    if not all(map(sweep.is_scored, metrics)):
        return trials.iloc[:0]
    if sweep.summary and _is_from_summary(sweep):
        named = trials["trial_id"].isin([each["trial_id"] for each in sweep.summary["front"]])
        return trials[named].sort_values(f"val_{metrics[0]}", ascending=sign(metrics[0]) < 0)
    return _undominated(trials, metrics)


def _points(trials: pd.DataFrame, across: str, up: str) -> list[Point]:
    return [(x, y) for x, y in trials[[f"val_{across}", f"val_{up}"]].dropna().to_numpy().tolist()]


def _plot(sweep: SweepReport, front: pd.DataFrame, across: str, up: str) -> Plot:
    trials = _points(sweep.scored, across, up)
    models = {
        name: (model["validation"][across], model["validation"][up])
        for name, model in sweep.models.items()
        if across in model["validation"] and up in model["validation"]
    }
    bounds = {
        metric: [
            (end, value)
            for end, value in sweep.constraints.get(metric, {}).items()
            if end in ("min", "max") and value is not None
        ]
        for metric in (across, up)
    }

    def scale(axis: int, metric: str) -> Scale:
        values = [point[axis] for point in (*trials, *models.values())]
        values += [end for _, end in bounds[metric]]
        return Scale.of_decades(values) if metric_of(metric).spans_decades else Scale.around(values)

    x, y = scale(0, across), scale(1, up)
    is_traded = across in sweep.front_metrics
    line = _points(_undominated(front, [up, across]), across, up) if is_traded else []
    return Plot(across, up, x, y, trials, _points(front, across, up), line, models, bounds)


def trade_off(sweep: SweepReport) -> dict[str, Any]:
    front, (first, *others) = front_trials(sweep), sweep.traded
    drawn = [m for m in others if sweep.is_scored(m) and sweep.is_scored(first)]
    return {
        "plots": [_plot(sweep, front, metric, first) for metric in drawn[:MOST_PLOTS]],
        "metrics": sweep.front_metrics,
        "has_feasible_front": _is_from_summary(sweep) and bool(sweep.constraints),
        "rows": front.astype(object).where(front.notna(), None).to_dict("records"),
    }
