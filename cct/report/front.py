"""The trade-off: search trials on validation, with the front, the models and the bounds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cct.metric_names import sign
from cct.report.scales import Scale
from cct.report.subject import Subject

MOST_PLOTS = 4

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
    """Through the part of the front that is unbeaten on these two metrics."""
    models: dict[str, Point]
    bounds: dict[str, list[tuple[str, float]]]
    """For `across` and `up`: each `min` or `max`, with its value."""


def front_metrics(subject: Subject) -> list[str]:
    return subject.objectives if len(subject.objectives) > 1 else subject.traded


def _undominated(trials: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    columns = [f"val_{metric}" for metric in metrics]
    trials = trials[~trials["collapsed"].astype(bool)].dropna(subset=columns)
    scores = trials[columns].to_numpy(float) * [sign(metric) for metric in metrics]
    kept: list[int] = []
    # In this order, no trial is dominated by a later one.
    for row in np.lexsort(-scores.T[::-1]):
        if not (scores[kept] >= scores[row]).all(1).any():
            kept.append(int(row))
    return trials.iloc[kept]


def _is_from_summary(subject: Subject) -> bool:
    return bool(subject.summary and subject.summary["front"] and not subject.trials_since_answer)


def front_trials(subject: Subject) -> pd.DataFrame:
    """The summary's front, unless it has none or the search has gone on since. Best first."""
    trials, metrics = subject.scored, front_metrics(subject)
    if not all(map(subject.is_scored, metrics)):
        return trials.iloc[:0]
    if subject.summary and _is_from_summary(subject):
        named = trials["trial_id"].isin([each["trial_id"] for each in subject.summary["front"]])
        return trials[named].sort_values(f"val_{metrics[0]}", ascending=sign(metrics[0]) < 0)
    return _undominated(trials, metrics)


def _points(trials: pd.DataFrame, across: str, up: str) -> list[Point]:
    return [(x, y) for x, y in trials[[f"val_{across}", f"val_{up}"]].dropna().to_numpy().tolist()]


def _plot(subject: Subject, front: pd.DataFrame, across: str, up: str) -> Plot:
    trials = _points(subject.scored, across, up)
    models = {
        name: (figures[across], figures[up])
        for name, model in subject.models.items()
        if across in (figures := model["validation"]) and up in figures
    }
    bounds = {
        metric: [(k, v) for k, v in subject.constraints.get(metric, {}).items() if v is not None]
        for metric in (across, up)
    }
    x, y = (
        Scale.around(
            [*(point[axis] for point in (*trials, *models.values())), *dict(bounds[name]).values()]
        )
        for axis, name in enumerate((across, up))
    )
    is_traded = across in front_metrics(subject)
    line = _points(_undominated(front, [up, across]), across, up) if is_traded else []
    return Plot(across, up, x, y, trials, _points(front, across, up), line, models, bounds)


def trade_off(subject: Subject) -> dict[str, Any]:
    front, (first, *others) = front_trials(subject), subject.traded
    drawn = [m for m in others if subject.is_scored(m) and subject.is_scored(first)]
    return {
        "plots": [_plot(subject, front, metric, first) for metric in drawn[:MOST_PLOTS]],
        "metrics": front_metrics(subject),
        "has_feasible_front": _is_from_summary(subject) and bool(subject.constraints),
        "rows": front.astype(object).where(front.notna(), None).to_dict("records"),
    }
