"""Sentences for the terminal and the HTML report on the winner and how it treats each group."""

from collections.abc import Iterator, Mapping
from typing import Any

from cct.core.errors import listing
from cct.core.labels import SMALLEST_SCORED_GROUP
from cct.core.parameters import INPUT_LAYER
from cct.methods import traits_of
from cct.metrics import concept_of, family, metric_of, task_metric
from cct.metrics.certificate import certificate_sentence
from cct.metrics.fairness import GapMetric
from cct.report.vocabulary import metric_name
from cct.workflows.new_head.target_kinds import TARGET_KINDS, TargetKind

Summary = dict[str, Any]
MOST_CONCEPTS, MOST_VALUES = 3, 4
"""The summary stays a paragraph by naming at most this many concepts, and values of each."""
_HEADS = {"mlp": "a small network", "trees": "boosted trees"}
_ROWS = {
    "train": "the training rows",
    "held_out": "held-out rows",
    "all": "all labelled rows outside test",
}


def _kind(summary: Summary) -> TargetKind:
    return TARGET_KINDS[summary.get("target", {}).get("task", "classification")]


def edits_predictions(params: Mapping[str, Any]) -> bool:
    return traits_of(params["method"]).edits_predictions


def headline(summary: Summary) -> str:
    """Name the metric that is shown first."""
    return _kind(summary).target.headline


def _head(params: dict[str, Any]) -> Iterator[str]:
    if params.get("head") in _HEADS and "head_rows" in params:
        is_linear = params["hidden"] == 0 and params["transfer"] == "source"
        kind = "linear" if is_linear else _HEADS[params["head"]]
        yield f"The head is {kind}, trained on {_ROWS[params['head_rows']]}."
    elif params.get("head") == "scores":
        yield "The scores are those of your own model."


def _use_of_concepts(summary: Summary) -> Iterator[str]:
    winner, concepts = summary["winner"], summary["concepts"]
    shifts_scores = edits_predictions(winner["params"])
    if shifts_scores:
        yield (
            f"The model estimates each row's {listing(winner['suppress'])} from its other inputs, "
            "and shifts the row's score by that estimate to close the gap."
        )
    if inputs := [name for name in concepts if concepts[name].get("is_input")]:
        yield f"It reads the column of {listing(inputs)} as an input."
    elif _kind(summary).is_predicted and not shifts_scores:
        yield "It reads no concept's column."


def constant_name(summary: Summary) -> str:
    return f"always {_kind(summary).quote(summary['constant']['prediction'])}"


def _constant(summary: Summary) -> Iterator[str]:
    if constant := summary.get("constant"):
        figures = (
            f"{constant['test'][name]['mean']:.3f} in {metric_name(name, capital=False)}"
            for name in dict.fromkeys([headline(summary), task_metric(summary["objectives"])])
            if name in constant["test"]
        )
        yield f"A constant prediction, {constant_name(summary)}, scores {listing(figures)}."


def _of_values(rows: list[dict[str, Any]], key: str, form: str) -> str:
    """List a statistic for each of a concept's values, or only the extremes if there are many."""
    rows = [row for row in rows if row["rows"] >= SMALLEST_SCORED_GROUP] or rows
    rows = sorted(rows, key=lambda row: -row[key])
    shown = rows if len(rows) <= MOST_VALUES else [rows[0], rows[-1]]
    figures = [f"{row[key]:{form}} for '{row['value']}'" for row in shown]
    return listing(figures) if shown is rows else f"from {' down to '.join(figures)}"


def _treatment(summary: Summary, name: str) -> Iterator[str]:
    rows, positive = summary["winner"]["by_value"].get(name), summary["target"]["positive"]
    if not rows:
        return
    if "mean" in rows[0]:
        yield f"By {name}, its mean prediction is {_of_values(rows, 'mean', '.4g')}."
    elif positive is not None:
        rates = _of_values(rows, "positive_rate", ".1%")
        yield f"By {name}, it predicts '{positive}' at a rate of {rates}."
    else:
        yield f"By {name}, its accuracy is {_of_values(rows, 'accuracy', '.1%')}."


def _worst_group(winner: dict[str, Any]) -> Iterator[str]:
    def scored(key: str) -> list[tuple[str, dict[str, Any]]]:
        groups = ((name, each) for name, listed in winner[key].items() for each in listed)
        return [(name, each) for name, each in groups if each["rows"] >= SMALLEST_SCORED_GROUP]

    if groups := scored("group_accuracy"):
        name, worst = min(groups, key=lambda each: each[1]["accuracy"]["mean"])
        yield (
            f"Its worst group is the class '{worst['class']}' with {name} '{worst['value']}': "
            f"{worst['accuracy']['mean']:.1%} right, of {worst['rows']:,} rows."
        )
    elif groups := [each for each in scored("by_value") if "rmse" in each[1]]:
        name, worst = max(groups, key=lambda each: each[1]["rmse"])
        yield f"Its error is largest for {name} '{worst['value']}': an RMSE of {worst['rmse']:.4g}."


def _against_no_edit(summary: Summary) -> Iterator[str]:
    winner, plain = summary["winner"], summary["baselines"].get("no_edit")
    named = [headline(summary), task_metric(summary["objectives"]), *summary["constraints"]]
    if not _kind(summary).is_predicted:
        named += [f"leakage/{name}" for name in winner["suppress"]]
    changes = [
        f"{metric_name(name, capital=False)} from {plain['test'][name]['mean']:.3f} to "
        f"{winner['test'][name]['mean']:.3f}"
        for name in dict.fromkeys(named)
        if plain and plain["difference"].get(name, {}).get("mean")
    ]
    if changes:
        yield f"Against the plain model, it takes {listing(changes)}."


def sentences(summary: Summary) -> list[str]:
    """Describe the winner on test. The first release's summaries lack the figures for this."""
    winner, concepts = summary["winner"], summary["concepts"]
    if not winner or "target" not in summary or "by_value" not in winner:
        return []
    with_gaps = [
        concept_of(name)
        for name in summary["constraints"]
        if isinstance(metric_of(family(name)), GapMetric)
    ]
    first = sorted(
        concepts,
        key=lambda n: (
            n not in (*with_gaps, *winner["suppress"]),
            concepts[n]["verdict"] != "suppress",
        ),
    )
    if summary.get("shortcut") and all(each["model_labelled"] for each in concepts.values()):
        # Groups that have no names say nothing that the sentences on the shortcut do not.
        return [*_head(winner["params"]), *_against_no_edit(summary), *_constant(summary)]
    lines = [*_use_of_concepts(summary), *_head(winner["params"])]
    if winner.get("by_lot"):
        lines.append(
            f"It decides {winner['by_lot']:.0%} of the rows by lot, from a hash of the row."
        )
    lines += [line for name in first[:MOST_CONCEPTS] for line in _treatment(summary, name)]
    lines += [*_worst_group(winner), *_against_no_edit(summary), *_constant(summary)]
    return lines + (
        [certificate_sentence(winner["certificate"])] if winner.get("certificate") else []
    )


def describe_edit(suppress: list[str], params: Mapping[str, Any]) -> str:
    if not suppress:
        return f"nothing. The model reads {model_input(params)}"
    if edits_predictions(params):
        return f"{listing(suppress)} in the predictions"
    details = [
        f"{name} {params[name]}"
        for name in ("zb", "tolerance", "strength", "prototype", "transfer")
        if params.get(name) is not None
    ]
    how = listing([params["method"], *details])
    where = "in the input" if params["layer"] == "input" else f"at layer {params['layer']}"
    return f"{listing(suppress)} {where} ({how})"


def model_input(params: Mapping[str, Any]) -> str:
    layer = params["layer"]
    return "its input directly" if layer in (INPUT_LAYER, None) else f"the source's layer {layer}"
