"""The overview of a matrix of sweeps: what they agree on, and a table for each metric."""

from collections import Counter
from typing import Any

from cct.report.comparison import SETTING, compared_metrics, over_seeds, setting_columns
from cct.report.sweep_report import SweepReport
from cct.report.vocabulary import Judgement, judge

Spreads = dict[str, dict[str, Any]]
"""Each model's `mean`, `min`, `max` and `count` of a metric over seeds."""


def masks(sweeps: list[SweepReport]) -> list[tuple[tuple[str, ...], int]]:
    """Count the winners by the set of concepts that they suppress, the most common first."""
    return Counter(tuple(each.suppressed) for each in sweeps if each.winner).most_common()


def judgements(sweeps: list[SweepReport]) -> Counter[Judgement]:
    """Count the winners that are better or worse than no edit, on their first objective."""
    counts = Counter[Judgement]()
    for sweep in sweeps:
        goal = sweep.objectives[0]
        if sweep.untouched and goal in sweep.untouched["difference"]:
            counts[judge(goal, sweep.untouched["difference"][goal])] += 1
    return counts


def flags(sweeps: list[SweepReport]) -> Counter[str]:
    return Counter(flag for sweep in sweeps for flag in sweep.flags())


def by_setting(
    answers: list[dict[str, Any]], report: type[SweepReport]
) -> dict[str, dict[str, Spreads]]:
    """Tabulate the sweeps' summaries by metric, then by setting, and then by model."""
    summary, tables = {"sweeps": answers}, dict[str, dict[str, Spreads]]()
    for metric in compared_metrics(summary, report):
        figures = over_seeds(summary, metric)
        axes = setting_columns(figures)
        for row in figures[figures["count"] > 0].to_dict("records"):
            setting = ", ".join(f"{axis.removeprefix(SETTING)} {row[axis]}" for axis in axes)
            tables.setdefault(metric, {}).setdefault(setting, {})[row["model"]] = row
    return tables
