"""Charts of the trials of one sweep or a batch of sweeps, each with the numbers that it plots."""

from collections.abc import Iterator
from itertools import chain

import pandas as pd

from cct.records.results import Results, sweep_specs
from cct.report.charts import Chart
from cct.report.comparison import setting_columns
from cct.report.figures import ACROSS_SEEDS, varying_labels
from cct.storage.atomic import safe_name

NO_EDIT = "no edit"


def _summarised(long: pd.DataFrame) -> pd.DataFrame:
    grouped = long.dropna().groupby(["panel", "series", "x"], sort=False)["value"]
    return grouped.agg(["mean", "min", "max", "count"]).reset_index()


def _long(
    trials: pd.DataFrame, columns: dict[str, str], name_as: str, **places: object
) -> pd.DataFrame:
    """Reshape to one row for each trial and column. The columns' names go in `name_as`."""
    return pd.concat(
        pd.DataFrame({**places, name_as: name, "value": trials[column]})
        for column, name in columns.items()
    )


def _starting_with(trials: pd.DataFrame, prefix: str) -> dict[str, str]:
    return {
        c: c.removeprefix(prefix)
        for c in trials
        if c.startswith(prefix) and trials[c].notna().any()
    }


def _information(trials: pd.DataFrame, layers: list[str]) -> Iterator[Chart]:
    concepts = _starting_with(trials, "val_mi/")
    if not concepts:
        return
    columns = ({"val_target_mi": "the target"} if "val_target_mi" in trials else {}) | concepts
    trials = trials[trials["transfer"] != "concat"].dropna(subset="layer")
    trials = trials.assign(
        edit=[
            f"{' and '.join(each)} suppressed" if len(each) else NO_EDIT
            for each in trials["suppress"]
        ],
        depth=trials["layer"].map(layers.index),
    ).sort_values(
        ["depth", "edit"],
        key=lambda c: c.replace(NO_EDIT, "") if c.name == "edit" else c,
        kind="stable",
    )
    unedited, edited = trials[trials["edit"] == NO_EDIT], trials[trials["edit"] != NO_EDIT]
    if edited.empty:
        return
    unedited = unedited.drop_duplicates(["layer", *columns])  # These differ only in the head.
    # Each method's panel starts from the same unedited features.
    trials = pd.concat(
        [*(unedited.assign(method=m) for m in edited["method"].unique()), edited], ignore_index=True
    )
    trials["panel"] = [
        ", ".join(filter(None, each))
        for each in zip(
            trials["method"], varying_labels(trials, setting_columns(trials)), strict=True
        )
    ]
    last = trials[trials["depth"] == edited["depth"].max()]
    yield Chart(
        name="mi_by_edit",
        title=f"Mutual information at {last['layer'].iloc[0]}, on validation ({ACROSS_SEEDS})",
        x_label="information about",
        y_label="nats",
        numbers=_summarised(_long(last, columns, "x", panel=last["panel"], series=last["edit"])),
    )
    if trials["layer"].nunique() > 1:
        long = _long(
            trials,
            columns,
            "about",
            panel=trials["panel"],
            series=trials["edit"],
            x=trials["layer"],
        )
        yield Chart(
            name="mi_by_layer",
            title=f"Mutual information by layer, on validation ({ACROSS_SEEDS})",
            x_label="layer",
            y_label="nats",
            numbers=_summarised(
                long.assign(panel=long["panel"] + ": " + long["about"]).sort_values(
                    "panel", kind="stable"
                )
            ),
        )


def _suppression_rates(trials: pd.DataFrame) -> Iterator[Chart]:
    if columns := _starting_with(trials, "suppression_rate/"):
        gated = trials.dropna(subset=list(columns), how="all")
        series = varying_labels(
            gated, setting_columns(gated) or ["selection", "gate_loss", "transfer"]
        )
        yield Chart(
            name="suppression_rates",
            title=f"How often the gates suppressed each concept ({ACROSS_SEEDS})",
            x_label="concept",
            y_label="share of the masks drawn",
            numbers=_summarised(_long(gated, columns, "x", panel="", series=series)),
        )


def _partition_sizes(trials: pd.DataFrame) -> Iterator[Chart]:
    sized = trials[trials["zb"].notna() & ~trials["zb_auto"]]
    if sized["zb"].nunique() > 2:
        shown = [c for c in ("val_accuracy", "val_r2", "val_dp_gap", "val_leakage") if c in sized]
        columns = {column: column.removeprefix("val_") for column in shown}
        series = varying_labels(sized, ["method", "layer"])
        yield Chart(
            name="by_zb",
            title=f"By the size of each concept's partition, on validation ({ACROSS_SEEDS})",
            x_label="zb",
            y_label="",
            numbers=_summarised(_long(sized, columns, "panel", series=series, x=sized["zb"])),
            as_lines=True,
        )


def charts(results: Results) -> Iterator[Chart]:
    specs = sweep_specs(results)
    layers = list(dict.fromkeys(layer for spec in specs for layer in spec["space"]["layer"]))
    trials = results.trials[results.trials["status"] == "ok"]
    # The `no_edit` baseline supplies unedited features, which the search may never have tried.
    trials = trials[trials["baseline"].isna() | (trials["baseline"] == "no_edit")]
    return chain(_information(trials, layers), _suppression_rates(trials), _partition_sizes(trials))


_EXAMPLES = {
    "winner": "Inputs (top), and what the model keeps of them without the edit and with it.",
    "null-samples": "Inputs (x), what the edit leaves of them (x_u), and what it takes out (x_b).",
}


_CHARTS = {
    "suppression_rates": "How often the learned gates chose to suppress each concept.",
    "mi_by_edit": "How much information about each concept is left under each edit.",
    "mi_by_layer": "The same information, layer by layer.",
    "by_zb": "Validation figures by the number of dimensions set aside for each concept.",
}


def captions(concepts: list[str]) -> dict[str, str]:
    flips = {
        safe_name(f"suppressing {name}".replace(" ", "_")): (
            f"Suppressing “{name}” alone. The last four rows each use another prototype."
        )
        for name in concepts
    }
    return _EXAMPLES | flips | _CHARTS
