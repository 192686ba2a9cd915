"""How the search's trials scored under each value of a hyperparameter, such as layer or method."""

from dataclasses import dataclass

import pandas as pd

from cct.report.scales import Scale
from cct.report.sweep_report import Interval, SweepReport

TITLES = {"layer": "Layer", "method": "Method", "prototype": "Prototype", "zb": "Size z_b"}
TRAINING_TITLES = {"head": "Head", "head_rows": "The head's rows", "weighting": "Weighting"}
MOST_SIZES = 8
"""More partition sizes than this are pooled into ranges, so that the table stays short."""
UNEDITED = "no edit"


@dataclass(frozen=True)
class Level:
    name: str
    trials: int
    spreads: list[Interval]
    """For each metric, the median as `mean` and the extremes as `low` and `high`."""


@dataclass(frozen=True)
class Effects:
    scales: dict[str, Scale]
    varied: dict[str, list[Level]]
    fixed: dict[str, str]


def _size_range(size: int) -> str:
    low = 1 << (size.bit_length() - 1)
    return "1" if low == 1 else f"{low} to {2 * low - 1}"


def _level_of_each(sweep: SweepReport, trials: pd.DataFrame, parameter: str) -> pd.Series:
    """Return each trial's value of a parameter in display order, for the trials that have one."""
    if parameter == "layer":
        depth = {name: place for place, name in enumerate(sweep.spec["space"]["layer"])}
        return trials["layer"].dropna().sort_values(key=lambda layers: layers.map(depth))
    if parameter in TRAINING_TITLES:
        return trials[parameter].sort_values()
    # A trial that learns which concepts to suppress may choose none, so its method did nothing.
    values = trials[parameter].where(trials["suppress"].map(len) > 0).sort_values()
    if parameter == "method":
        return values.astype(object).fillna(UNEDITED)
    if parameter == "zb":
        sizes = values.dropna().astype(int)
        return sizes.map(_size_range if sizes.nunique() > MOST_SIZES else str)
    return values.dropna()


def effects(sweep: SweepReport) -> Effects:
    metrics = [metric for metric in sweep.traded[:2] if sweep.is_scored(metric)]
    columns = [f"val_{metric}" for metric in metrics]
    trials, varied, fixed = sweep.scored.dropna(subset=columns), {}, {}
    titles = TITLES | {
        name: title
        for name, title in TRAINING_TITLES.items()
        if name in trials and trials[name].nunique() > 1
    }
    if trials.empty:
        titles = {}
    for parameter, title in titles.items():
        names = _level_of_each(sweep, trials, parameter)
        levels = [
            Level(
                str(name),
                len(own),
                [
                    {"mean": own[c].median(), "low": own[c].min(), "high": own[c].max()}
                    for c in columns
                ],
            )
            for name, own in trials.loc[names.index, columns].groupby(names, sort=False)
        ]
        if len(levels) > 1:
            varied[title] = levels
        elif levels:
            fixed[title] = levels[0].name
    return Effects({m: Scale.around(trials[f"val_{m}"]) for m in metrics}, varied, fixed)
