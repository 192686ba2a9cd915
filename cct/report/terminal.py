"""Printing a short summary of a sweep's results, in the terminal or a notebook."""

import io
from typing import Any

from rich.console import Console
from rich.table import Table

from cct.core.console import TextConsole
from cct.core.errors import listing
from cct.records.results import Results
from cct.report.comparison import SETTING, compared_metrics, over_seeds, setting_columns
from cct.report.no_winner import breaches, equal_odds_ways, only_by_collapsing
from cct.report.sweep_report import SweepReport

NOTEBOOK_WIDTH = 160
"""A notebook has no width to measure. This one lets the widest table fit without wrapping."""
MOST_METRIC_COLUMNS = 5
"""More intervals side by side would not fit, so the table then has a row for each metric."""
_HTML = '<pre style="white-space: pre-wrap">{code}</pre>'


def with_interval(figure: dict[str, float] | None, form: str = ".3f") -> str:
    if figure is None:
        return "-"
    return f"{figure['mean']:{form}} [{figure['low']:{form}}, {figure['high']:{form}}]"


def _table(*header: str) -> Table:
    return Table(*header, box=None, pad_edge=False)


def _test_table(sweep: SweepReport) -> Table:
    models, metrics = sweep.models | sweep.other_rows(), sweep.brief_metrics()
    rows = [["On test, 95% intervals", *metrics]]
    for name, model in models.items():
        rows.append([name, *(with_interval(model["test"].get(metric)) for metric in metrics)])
    if len(metrics) > MOST_METRIC_COLUMNS:
        rows = [list(column) for column in zip(*rows, strict=True)]
    table = _table(*rows[0])
    for row in rows[1:]:
        table.add_row(*row)
    return table


def _verdict_table(summary: dict[str, Any]) -> Table:
    has_effects = any("effect" in concept for concept in summary["concepts"].values())
    gain = f"gain in {summary['objectives'][0]} from suppressing it"
    table = _table("Concept", "verdict", gain if has_effects else "")
    for name, concept in summary["concepts"].items():
        evidence = concept.get("reason") or with_interval(concept["effect"], "+.3f")
        table.add_row(name, concept["verdict"], evidence)
    return table


def _show_no_winner(summary: dict[str, Any], console: Console) -> None:
    if refused := summary.get("uncertified"):
        console.print(
            f"\nThe best model, {refused['trial_id']}, could not be certified.", style="bold"
        )
        console.print(refused["reason"])
    elif summary.get("collapsed"):
        console.print("\nThis search found no useful model within the constraints.", style="bold")
        console.print(only_by_collapsing(summary))
    elif summary["nearest"]:
        console.print("\nThis search found no model that meets the constraints.", style="bold")
    else:
        console.print(
            "\nThere is no winner: every model failed, or gives all rows one label.", style="bold"
        )
        console.print(
            "Check that the inputs can tell the target. If a class is rare, make "
            "`balanced_accuracy` the objective."
        )


def _show_nearest(sweep: SweepReport, summary: dict[str, Any], console: Console) -> None:
    for names in summary.get("conflicts", ()):
        console.print(f"None met {' together with '.join(names)}.")
    console.print("The nearest, on validation:")
    for near in summary["nearest"]:
        values, intervals = near["validation"], near.get("intervals", {})
        figures = listing(
            f"{name} {with_interval(intervals[name])}"
            if name in intervals
            else f"{name} {values[name]:.3f}"
            for name in dict.fromkeys([*sweep.objectives, *sweep.constraints])
        )
        why = f"breaks {listing(near['broken'])}" if near["broken"] else "gains too little"
        console.print(f"  {near['trial_id']}: {figures}; {why}")
        if near.get("own_rows"):
            console.print(f"    {breaches(summary, near)}")
    if ways := equal_odds_ways(summary):
        console.print(ways)
    console.print("Loosen a constraint, run more trials, or take one of these with `cct export`.")


def _show_sweep(sweep: SweepReport, console: Console) -> None:
    summary = sweep.summary
    assert summary is not None
    if sweep.winner is None:
        _show_no_winner(summary, console)
    else:
        console.print(f"\n{sweep.heading()}.", style="bold")
        console.print(*sweep.sentences(), sep="\n")
    if summary["nearest"] and not summary.get("collapsed"):
        _show_nearest(sweep, summary, console)
    console.print("", _test_table(sweep), "", _verdict_table(summary), sep="\n")
    for warning in summary["warnings"]:
        # The command line has printed the data warnings already, but a notebook has not.
        if not sweep.location or warning not in summary["data_warnings"]:
            console.print(f"\nWarning: {warning}", style="yellow")
    counts = listing(f"{count} {status}" for status, count in summary["trials"].items() if count)
    where = f" Everything is in {sweep.location}" if sweep.location else ""
    console.print(f"\nSearch trials: {counts}.{where}")


def _spread(row: Any) -> str:
    if not row["count"]:
        return "-"
    extremes = f" ({row['min']:.3f} to {row['max']:.3f})" if row["count"] > 1 else ""
    return f"{row['mean']:.3f}{extremes}"


def _show_matrix(
    summary: dict[str, Any], report: type[SweepReport], folder: str, console: Console
) -> None:
    for metric in compared_metrics(summary, report):
        figures = over_seeds(summary, metric)
        axes, models = setting_columns(figures), list(figures["model"].unique())
        names = [axis.removeprefix(SETTING) for axis in axes]
        table = _table(*names, *models)
        cells: dict[tuple[str, ...], dict[str, str]] = {}
        for row in figures.to_dict("records"):
            setting = tuple(str(row[axis]) for axis in axes)
            cells.setdefault(setting, {})[row["model"]] = _spread(row)
        for setting, by_model in cells.items():
            table.add_row(*setting, *(by_model.get(model, "-") for model in models))
        console.print(f"\nTest {metric}: the mean over seeds, and their range", style="bold")
        console.print(table)
    sweeps = summary["sweeps"]
    lacking = [sweep["folder"] for sweep in sweeps if not sweep["feasible"]]
    if lacking:
        console.print(f"\nThese have no winner, and count in no mean above: {listing(lacking, 5)}")
    warned = [sweep for sweep in sweeps if sweep["warnings"] != sweep["data_warnings"]]
    if warned:
        console.print(
            f"\nWarning: {len(warned)} of {len(sweeps)} answers have warnings. The first, in "
            f"{warned[0]['folder']}: {warned[0]['warnings'][0]}",
            style="yellow",
        )
    if folder:
        console.print(f"\nEach sweep has its own folder in {folder}")


def show_answer(results: Results, report: type[SweepReport], folder: str, console: Console) -> None:
    """Print a summary of the results of one or several sweeps. `folder` is empty in a notebook."""
    if results.summary is None:
        console.print(f"No answer yet, after {len(results.trials):,} trials.")
    elif "sweeps" in results.summary:
        _show_matrix(results.summary, report, folder, console)
    else:
        _show_sweep(report(results, folder), console)


def answer_bundle(results: Results, report: type[SweepReport]) -> dict[str, str]:
    """Return a summary of the results as HTML and as plain text, by MIME type."""
    console = TextConsole(
        file=io.StringIO(), record=True, width=NOTEBOOK_WIDTH, force_jupyter=False
    )
    show_answer(results, report, "", console)
    return {
        "text/html": console.export_html(clear=False, inline_styles=True, code_format=_HTML),
        "text/plain": console.export_text().strip(),
    }
