"""The answer in a few lines, for the terminal."""

from typing import Any

from rich.console import Console
from rich.table import Table

from cct.core.errors import listing
from cct.pipeline.recipe import ADJUST
from cct.report.comparison import SETTING, compared_metrics, over_seeds, setting_columns
from cct.report.outcome import (
    breaches,
    constant_name,
    headline,
    only_by_collapsing,
    other_cure,
    sentences,
)
from cct.report.vocabulary import model_input

MOST_LEAKAGES = 3
REACTIONS = ("sensitivity", "flip_rate")


def with_interval(figure: dict[str, float] | None, form: str = ".3f") -> str:
    return (
        "-"
        if figure is None
        else f"{figure['mean']:{form}} [{figure['low']:{form}}, {figure['high']:{form}}]"
    )


def describe_edit(suppress: list[str], params: dict[str, Any]) -> str:
    if not suppress:
        return f"nothing. The model reads {model_input(params)}"
    if params["method"] == ADJUST:
        return f"{listing(suppress)} in the predictions"
    details = [
        f"{name} {params[name]}"
        for name in ("zb", "tolerance", "strength", "prototype", "transfer")
        if params.get(name) is not None
    ]
    how = listing([params["method"], *details])
    where = "in the input" if params["layer"] == "input" else f"at layer {params['layer']}"
    return f"{listing(suppress)} {where} ({how})"


def _test_table(summary: dict[str, Any]) -> Table:
    models = {"winner": summary["winner"], **summary["baselines"]}
    models = {name: model for name, model in models.items() if model}
    leakages = [f"leakage/{name}" for name in (summary["winner"] or {}).get("suppress", [])]
    if summary["winner"] and summary["winner"]["params"]["method"] == ADJUST:
        leakages = []
    if summary.get("constant"):
        models[constant_name(summary)] = summary["constant"]
    metrics = dict.fromkeys(
        [
            headline(summary),
            *summary["objectives"],
            *summary["constraints"],
            *leakages[:MOST_LEAKAGES],
            *(name for name in REACTIONS if any(name in each["test"] for each in models.values())),
        ]
    )
    if leakages:
        metrics.pop("leakage", None)
    table = Table("On test, 95% intervals", *metrics, box=None, pad_edge=False)
    for name, model in models.items():
        table.add_row(name, *(with_interval(model["test"].get(metric)) for metric in metrics))
    return table


def show_answer(summary: dict[str, Any], folder: str | None, console: Console) -> None:
    winner = summary["winner"]
    if winner is not None:
        edit = describe_edit(winner["suppress"], winner["params"])
        cure = f"{cure}, and suppress" if (cure := other_cure(winner)) else "Suppress"
        console.print(f"\n{cure} {edit}.", style="bold")
        console.print(*sentences(summary), "", sep="\n")
    elif summary.get("collapsed"):
        console.print("\nThis search found no useful model within the constraints.", style="bold")
        console.print(only_by_collapsing(summary), "", sep="\n")
    elif summary["nearest"]:
        console.print("\nThis search found no model that meets the constraints.", style="bold")
        for names in summary["conflicts"]:
            console.print(f"None met {' together with '.join(names)}.")
        console.print("The nearest, on validation:")
        for near in summary["nearest"]:
            shown = {name: f"{value:.3f}" for name, value in near["validation"].items()}
            shown |= {name: with_interval(each) for name, each in near.get("intervals", {}).items()}
            figures = listing(f"{name} {text}" for name, text in shown.items())
            console.print(f"  {near['trial_id']}: {figures}; breaks {listing(near['broken'])}")
            if near.get("own_rows"):
                console.print(f"    {breaches(summary, near)}")
        console.print(
            "Loosen a constraint, run more trials, or take one of these with `cct export`.\n"
        )
    else:
        console.print(
            "\nThere is no winner: every model failed, or gives all rows one label.", style="bold"
        )
        console.print(
            "Check that the inputs can tell the target. If a class is rare, make "
            "`balanced_accuracy` the objective.\n"
        )
    console.print(_test_table(summary))
    table = Table(
        "Concept",
        "verdict",
        f"gain in {summary['objectives'][0]} from suppressing it",
        box=None,
        pad_edge=False,
    )
    for name, concept in summary["concepts"].items():
        table.add_row(
            name,
            concept["verdict"],
            concept.get("reason") or with_interval(concept["effect"], "+.3f"),
        )
    console.print()
    console.print(table)
    show_ending(summary, folder, console)


def show_ending(summary: dict[str, Any], folder: str | None, console: Console) -> None:
    """Without a `folder` nothing was shown before, so the data's warnings are shown too."""
    for warning in summary["warnings"]:
        if folder is None or warning not in summary["data_warnings"]:
            console.print(f"\nWarning: {warning}", style="yellow")
    counts = listing(f"{count} {status}" for status, count in summary["trials"].items() if count)
    console.print(f"\nSearch trials: {counts}." + f" Everything is in {folder}" * bool(folder))


def _spread(row: Any) -> str:
    if not row["count"]:
        return "-"
    return f"{row['mean']:.3f}" + f" ({row['min']:.3f} to {row['max']:.3f})" * bool(
        row["count"] > 1
    )


def show_answers(summary: dict[str, Any], folder: str | None, console: Console) -> None:
    """For a matrix."""
    for metric in compared_metrics(summary):
        figures = over_seeds(summary, metric)
        axes, models = setting_columns(figures), list(figures["model"].unique())
        names = [axis.removeprefix(SETTING) for axis in axes]
        table = Table(*names, *models, box=None, pad_edge=False)
        cells: dict[tuple[str, ...], dict[str, str]] = {}
        for row in figures.to_dict("records"):
            cells.setdefault(tuple(str(row[axis]) for axis in axes), {})[row["model"]] = _spread(
                row
            )
        for setting, by_model in cells.items():
            table.add_row(*setting, *(by_model.get(model, "-") for model in models))
        console.print(f"\nTest {metric}: the mean over seeds, and their range", style="bold")
        console.print(table)
    sweeps = summary["sweeps"]
    if lacking := [sweep["folder"] for sweep in sweeps if not sweep["feasible"]]:
        console.print(f"\nThese have no winner, and count in no mean above: {listing(lacking, 5)}")
    if warned := [sweep for sweep in sweeps if sweep["warnings"] != sweep["data_warnings"]]:
        console.print(
            f"\nWarning: {len(warned)} of {len(sweeps)} answers have warnings. The first, in "
            f"{warned[0]['folder']}: {warned[0]['warnings'][0]}",
            style="yellow",
        )
    if folder:
        console.print(f"\nEach sweep has its own folder in {folder}")
