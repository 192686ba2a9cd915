"""The answer of a sweep in place, in sentences and for the terminal."""

import math
from typing import Any

from rich.console import Console
from rich.table import Table

from cct.core.errors import listing
from cct.metrics import family
from cct.report.terminal import show_ending, with_interval

MEANINGS = {
    "sensitivity": "How much the log-odds differ between variants, as a share of the original's.",
    "spread": "The standard deviation of the log-odds between variants, or along a word's score.",
    "flip_rate": "The share of pairs of variants whose predictions differ.",
    "drift": "The KL divergence from the original on ordinary inputs.",
    "agreement": "The share of ordinary inputs on which it predicts as the original does.",
    "accuracy": "On ordinary inputs; with a concept's name, on the changed ones.",
    "perplexity": "On a sample of the ordinary texts' tokens.",
    "variant_drift": "The drift of the variants' mean. Variants could agree by all saturating.",
}
BASELINES = {
    "original": "The untouched model.",
    "random_edit": "An edit of the same size at the same sites, in random directions.",
    "fine_tuning": "All weights of the blocks, trained on the same variants as long as an edit.",
}


def describe_edit(suppress: list[str], params: dict[str, Any]) -> str:
    how = [
        f"{n} {params[n]:.3g}" for n in ("strength", "rank", "pull") if params.get(n) is not None
    ]
    return f"{listing(suppress)} at {params['layer']} ({listing([params['method'], *how])})"


def heading(summary: dict[str, Any]) -> str:
    if (winner := summary["winner"]) is None:
        return "This search found no model that meets the constraints."
    if not winner["suppress"]:
        return "Edit nothing: no edit clearly beats the original within the bounds."
    return f"Suppress {describe_edit(winner['suppress'], winner['params'])}."


def sentences(summary: dict[str, Any]) -> list[str]:
    winner, original = summary["winner"], summary["baselines"].get("original")
    if not (winner and winner["suppress"] and original):
        return ["The model that is handed back is the original."] if winner else []
    after, before = ({n: each["mean"] for n, each in m["test"].items()} for m in (winner, original))
    said = []
    for name, concept in summary["concepts"].items():
        text = f"On test, {after[f'sensitivity/{name}']:.0%} of the reaction to '{name}' is left"
        if (flips := f"flip_rate/{name}") in after and concept["role"] != "keep":
            text += f", and {after[flips]:.1%} of its pairs flip, against {before[flips]:.1%}"
        if (changed := f"accuracy/{name}") in after:
            old, new = before[changed], after[changed]
            text += f". Accuracy on changed inputs goes from {old:.1%} to {new:.1%}"
        said.append(f"{text}.")
    cost = f"On ordinary inputs it agrees with the original on {after['agreement']:.1%}"
    if "accuracy" in after:
        cost += f", and accuracy goes from {before['accuracy']:.1%} to {after['accuracy']:.1%}"
    if "perplexity" in after:
        cost += (
            f", and perplexity goes from {before['perplexity']:.1f} to {after['perplexity']:.1f}"
        )
    return [*said, f"{cost}."]


def compared(summary: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The models that were tested, and their metrics, without those that only repeat another."""
    models = {n: m for n, m in {"winner": summary["winner"], **summary["baselines"]}.items() if m}
    names = list(next(iter(models.values()), {"test": {}})["test"])
    unwanted = [name for name, each in summary["concepts"].items() if each["role"] != "keep"]
    repeated = {f"{name}/{unwanted[0]}" for name in ("sensitivity", "flip_rate", "variant_drift")}
    names = [name for name in names if len(unwanted) > 1 or name not in repeated]
    return models, sorted(names, key=lambda name: list(MEANINGS).index(family(name)))


def _show_choices(summary: dict[str, Any], console: Console) -> None:
    """Where no edit won: the nearest ones, and what a looser bound on drift would buy."""
    choices = {
        near["trial_id"]: (
            near,
            f"breaks {listing(near['broken'])}" if near["broken"] else "gains too little",
        )
        for near in summary["nearest"]
    }
    bound = summary["constraints"].get("drift", {}).get("max") or math.inf
    beyond = [each for each in summary["front"] if each["validation"]["drift"] > bound]
    for each in beyond[:1] + beyond[-1:]:
        choices.setdefault(each["trial_id"], (each, "needs a looser bound on drift"))
    for trial_id, (trial, why) in choices.items():
        figures = listing(f"{n} {trial['validation'][n]:.3f}" for n in ("sensitivity", "drift"))
        console.print(f"  {trial_id}, on validation: {figures}; {why}")
    console.print("`cct export DIR --trial ID --to PATH` saves any of them.")


def show_edit(summary: dict[str, Any], folder: str | None, console: Console) -> None:
    console.print(f"\n{heading(summary)}", style="bold")
    console.print(*sentences(summary), sep="\n")
    if summary["nearest"]:
        _show_choices(summary, console)
    models, metrics = compared(summary)
    table = Table("On test, 95% intervals", *models, box=None, pad_edge=False)
    for metric in metrics:
        table.add_row(
            metric, *(with_interval(each["test"].get(metric)) for each in models.values())
        )
    verdicts = Table("Concept", "verdict", "", box=None, pad_edge=False)
    for name, concept in summary["concepts"].items():
        verdicts.add_row(name, concept["verdict"], concept["reason"])
    console.print("", table, "", verdicts, sep="\n")
    show_ending(summary, folder, console)
