"""Metrics of predictions: accuracy, accuracy by group, and the gaps between a concept's values."""

import numpy as np

from cct.labels import MISSING, Codes, Labels, Schema, contingency
from cct.metric_names import SMALLEST_SCORED_GROUP
from cct.metrics.resampling import Draws, Resampler, cells_of, mean_of_known, ratio

COLLAPSED_SHARE = 0.98


def class_count(labels: Labels, schema: Schema) -> int:
    """New rows may have a class that the model does not know."""
    return max(len(schema.classes), int(labels.target.max()) + 1)


def prediction_metrics(
    predicted: Codes, labels: Labels, schema: Schema, resampler: Resampler
) -> dict[str, Draws]:
    classes = class_count(labels, schema)
    target_if_right = np.where(predicted == labels.target, labels.target, MISSING)
    rows = resampler.counts(labels.target, (classes,))
    right = resampler.counts(target_if_right, (classes,))
    metrics = {
        "accuracy": ratio(right.sum(1), rows.sum(1)),
        "balanced_accuracy": mean_of_known(ratio(right, rows), 1),
    }
    for concept in schema.concepts:
        codes, values = labels.concepts[concept.name], len(concept.values)
        rows, right, chosen = (
            resampler.counts(cells_of(column, codes, values), (classes, values))
            for column in (labels.target, target_if_right, predicted)
        )
        by_name = _group_accuracies(rows, right) | _gaps(rows, right, chosen, schema.positive)
        by_name["hgr"] = maximal_correlation(chosen)
        metrics |= {f"{name}/{concept.name}": draws for name, draws in by_name.items()}
    return metrics


def _group_accuracies(rows: Draws, right: Draws) -> dict[str, Draws]:
    accuracy = ratio(right, rows)
    large_enough = np.where(rows[0] >= SMALLEST_SCORED_GROUP, accuracy, np.nan)
    return {
        "group_balanced_accuracy": mean_of_known(accuracy, (1, 2)),
        "worst_group_accuracy": np.fmin.reduce(large_enough, axis=(1, 2)),
    }


def _gaps(rows: Draws, right: Draws, chosen: Draws, positive: int | None) -> dict[str, Draws]:
    """Each class is taken against the rest; with two classes, only the positive one is."""
    rows_of_value = rows.sum(1, keepdims=True)
    rates = {
        "dp_gap": ratio(chosen, rows_of_value),
        "tpr_gap": ratio(right, rows),
        "tnr_gap": 1 - ratio(chosen - right, rows_of_value - rows),
    }
    gaps = {}
    for name, rate in rates.items():
        spread = np.fmax.reduce(rate, axis=2) - np.fmin.reduce(rate, axis=2)
        spread[(~np.isnan(rate)).sum(2) < 2] = np.nan
        gaps[name] = np.fmax.reduce(spread, axis=1) if positive is None else spread[:, positive]
    return gaps


def maximal_correlation(counts: Draws) -> Draws:
    """The Hirschfeld-Gebelein-Renyi coefficient of each table in (draws, rows, columns).

    It is the second singular value of p(a, b) / sqrt(p(a) p(b)); the first is always 1.
    """
    margins = counts.sum(2, keepdims=True) * counts.sum(1, keepdims=True)
    second = np.linalg.svd(np.nan_to_num(ratio(counts, np.sqrt(margins))), compute_uv=False)[:, 1]
    return np.where((counts.sum(1) > 0).sum(1) > 1, second.clip(0, 1), np.nan)


def is_collapsed(predicted: Codes, target: Codes, classes: int) -> bool:
    """Whether one label is given to nearly all rows of every class."""
    confusion = contingency(target, predicted, classes, classes)
    present = confusion[confusion.sum(1) > 0]
    shares = present / present.sum(1, keepdims=True)
    return bool((shares.min(0) >= COLLAPSED_SHARE).any())
