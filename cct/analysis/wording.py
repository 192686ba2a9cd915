"""The answer in a few lines, for the terminal."""

from typing import Any

from rich.console import Console
from rich.table import Table

from cct.errors import listing


def with_interval(figure: dict[str, float] | None, form: str = ".3f") -> str:
    return (
        "-"
        if figure is None
        else f"{figure['mean']:{form}} [{figure['low']:{form}}, {figure['high']:{form}}]"
    )


def describe_edit(suppress: list[str], params: dict[str, Any]) -> str:
    if not suppress:
        return f"nothing, with the head at layer {params['layer']}"
    details = [
        f"{name} {params[name]}"
        for name in ("zb", "prototype", "transfer")
        if params[name] is not None
    ]
    how = listing([params["method"], *details])
    return f"{listing(suppress)} at layer {params['layer']} ({how})"


def _test_table(summary: dict[str, Any]) -> Table:
    models = {"winner": summary["winner"], **summary["baselines"]}
    models = {name: model for name, model in models.items() if model}
    leakages = [f"leakage/{name}" for name in (summary["winner"] or {}).get("suppress", [])]
    metrics = dict.fromkeys(
        ["accuracy", *summary["objectives"], *summary["constraints"], *leakages]
    )
    if leakages:
        metrics.pop("leakage", None)
    table = Table("On test, 95% intervals", *models, box=None, pad_edge=False)
    for metric in metrics:
        table.add_row(
            metric, *(with_interval(model["test"].get(metric)) for model in models.values())
        )
    return table


def show_answer(summary: dict[str, Any], folder: str, console: Console) -> None:
    winner = summary["winner"]
    if winner is not None:
        console.print(
            f"\nSuppress {describe_edit(winner['suppress'], winner['params'])}.\n", style="bold"
        )
    elif summary["nearest"]:
        console.print(
            "\nThis search found no model that meets the constraints. The nearest, on validation:",
            style="bold",
        )
        for near in summary["nearest"]:
            figures = listing(f"{name} {value:.3f}" for name, value in near["validation"].items())
            console.print(f"  {near['trial_id']}: {figures}; breaks {listing(near['broken'])}")
        console.print(
            "Loosen a constraint, run more trials, or take one of these with `cct export`.\n"
        )
    else:
        console.print(
            "\nThere is no winner: every model failed, or gives all rows one label.", style="bold"
        )
        console.print(
            "Check that the inputs can tell the target, or try `space.class_weight: balanced`.\n"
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
    for warning in summary["warnings"]:
        if warning not in summary["data_warnings"]:  # Those were shown before the work began.
            console.print(f"\nWarning: {warning}", style="yellow")
    counts = listing(f"{count} {status}" for status, count in summary["trials"].items() if count)
    console.print(f"\nSearch trials: {counts}. Everything is in {folder}")
