"""A model's test figures by group, by a concept's value and by probe, as plain JSON values."""

from typing import Any

import numpy as np

from cct.core.labels import MISSING, Concept
from cct.metrics.intervals.bounds import TAIL, Bounds
from cct.metrics.intervals.extremes import Terms
from cct.metrics.intervals.resampled import probe_bounds
from cct.metrics.predictions import Predictions
from cct.metrics.readability import by_probe, unit_step
from cct.metrics.regression import squared_errors

RATES = {"positive": "dp_gap", "true_positive": "tpr_gap", "false_positive": "tnr_gap"}
"""Maps each rate that is given for a concept's values to the gap that compares it."""

CLEARLY_BELOW_CHANCE = -0.1
"""A probe's leakage score must be at most this to count as below chance, which is 0.

Cross-validation alone pushes scores a little below zero.
"""


def group_accuracy(predictions: Predictions) -> dict[str, list[dict[str, Any]]]:
    """Return the accuracy in each non-empty group of one class and one concept value."""
    classes = predictions.schema.classes
    if predictions.schema.task != "classification":
        return {name: [] for name in predictions.schema.names()}
    groups = {}
    for concept in predictions.schema.concepts:
        rates = predictions.rates(concept.name)["tpr_gap"]
        (low, high), sizes = rates.limits(TAIL), predictions.sizes(concept.name)
        groups[concept.name] = [
            {
                "class": classes[c],
                "value": concept.values[v],
                "rows": int(sizes[c, v]),
                "accuracy": Bounds(low[c, v], high[c, v]).around(rates.rate[c, v]),
            }
            for c, v in np.argwhere(rates.rows[: len(classes)])
        ]
    return groups


def _rates(predictions: Predictions, concept: str) -> list[dict[str, dict[str, float]]]:
    """Return each concept value's rates with their intervals.

    `ratio` is the value's rate of positive predictions divided by the highest such rate.
    """
    positive, all_rates = predictions.schema.positive, predictions.rates(concept)
    assert positive is not None
    chosen = all_rates["dp_gap"].rate[positive]
    found: list[dict[str, dict[str, float]]] = [{} for _ in chosen]
    for name, gap in RATES.items():
        rate, low, high = (
            each[positive] for each in (all_rates[gap].rate, *all_rates[gap].limits(TAIL))
        )
        for code in np.flatnonzero(~np.isnan(rate)):
            found[code][name] = Bounds(low[code], high[code]).around(rate[code])
    if (chosen > 0).any():
        top, cells = int(np.nanargmax(chosen)), positive * len(chosen) + np.arange(len(chosen))
        pairs = Terms(all_rates["dp_gap"], cells, np.full_like(cells, cells[top]))
        low, high = pairs.ratio_limits(TAIL)
        for code in np.flatnonzero(~np.isnan(chosen)):
            if code != top:
                ratio = chosen[code] / chosen[top]
                found[code]["ratio"] = Bounds(low[code], high[code]).around(ratio)
    return found


def by_value(predictions: Predictions) -> dict[str, list[dict[str, Any]]]:
    """Summarise the predictions for the rows with each value of each concept."""
    schema = predictions.schema
    if schema.task == "none":
        return {name: [] for name in schema.names()}
    if schema.task == "regression":
        figures = {
            "mean": schema.origin + predictions.predicted,
            "rmse": squared_errors(predictions),
        }
    else:
        figures = {"accuracy": predictions.right}
        if schema.positive is not None:
            figures["positive_rate"] = predictions.predicted == schema.positive

    by_concept = {n: _rates(predictions, n) for n in schema.names() if schema.positive is not None}

    def described(concept: Concept, code: int) -> dict[str, Any]:
        rows = predictions.labels.concepts[concept.name] == code
        weights = predictions.resampler.sample_weights[rows]
        means = {n: float(np.average(each[rows], weights=weights)) for n, each in figures.items()}
        if "rmse" in means:
            means["rmse"] **= 0.5
        rates = {"rates": by_concept[concept.name][code]} if by_concept else {}
        return {"value": concept.values[code], "rows": int(rows.sum()), **means, **rates}

    return {
        concept.name: [
            described(concept, code)
            for code in np.unique(predictions.labels.concepts[concept.name])
            if code != MISSING
        ]
        for concept in schema.concepts
    }


def probe_scores(predictions: Predictions) -> dict[str, dict[str, float]]:
    """Return each probe's leakage score, which may be negative, for each scored concept."""
    scores = {}
    for concept in predictions.schema.names():
        found = by_probe(predictions.probed, "leakage", concept)
        if found:
            scores[concept] = {probe: float(draws[0]) for probe, draws in found.items()}
    return scores


def below_chance(predictions: Predictions) -> list[tuple[str, str]]:
    """List the (concept, probe) pairs that score significantly below chance.

    A probe that is reliably wrong has found the concept, with its sign flipped between folds.
    """
    probed, found = predictions.probed, probe_scores(predictions)
    tail = TAIL / max(1, sum(map(len, found.values())))
    return [
        (concept, probe)
        for concept in found
        for probe, draws in by_probe(probed, "leakage", concept).items()
        if draws[0] <= CLEARLY_BELOW_CHANCE
        and probe_bounds(draws, unit_step(probed, "leakage", concept), tail).high < 0
    ]
