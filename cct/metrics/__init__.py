"""The registry of metrics. A metric for one concept is named `metric/concept`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cct.core.labels import Role
from cct.metrics.accuracy import (
    Accuracy,
    BalancedAccuracy,
    GroupBalancedAccuracy,
    WorstGroupAccuracy,
)
from cct.metrics.bootstrap import Draws
from cct.metrics.drift import AGREEMENT, Drift, ListedAgreement, Perplexity, VariantDrift
from cct.metrics.fairness import (
    PARITY_GAP,
    PARITY_RATIO,
    TRUE_NEGATIVE_GAP,
    TRUE_POSITIVE_GAP,
    MaximalCorrelation,
)
from cct.metrics.metric import AnySchema, Metric, Observations, Scope
from cct.metrics.probabilities import CalibrationError, RocAuc
from cct.metrics.readability import INFORMATION, LEAKAGE, LEAKAGE_WITHIN_CLASS, TARGET_INFORMATION
from cct.metrics.regression import (
    ExplainedVariance,
    GroupBalancedExplainedVariance,
    MeanAbsoluteError,
    RootMeanSquaredError,
    WorstGroupError,
)
from cct.metrics.retention import MOVEMENT, NEIGHBOURS_KEPT
from cct.metrics.variants import Distance, FlipRate, MeaningKept, OnTemplates, Sensitivity, Spread

METRICS: dict[str, Metric[Any]] = {
    "accuracy": Accuracy(),
    "balanced_accuracy": BalancedAccuracy(),
    "group_balanced_accuracy": GroupBalancedAccuracy(),
    "worst_group_accuracy": WorstGroupAccuracy(),
    "roc_auc": RocAuc(),
    "calibration_error": CalibrationError(),
    "r2": ExplainedVariance(),
    "group_balanced_r2": GroupBalancedExplainedVariance(),
    "rmse": RootMeanSquaredError(),
    "mae": MeanAbsoluteError(),
    "worst_group_rmse": WorstGroupError(),
    "neighbours_kept": NEIGHBOURS_KEPT,
    "movement": MOVEMENT,
    "target_mi": TARGET_INFORMATION,
    "dp_gap": PARITY_GAP,
    "dp_ratio": PARITY_RATIO,
    "tpr_gap": TRUE_POSITIVE_GAP,
    "tnr_gap": TRUE_NEGATIVE_GAP,
    "hgr": MaximalCorrelation(),
    "leakage": LEAKAGE,
    "leakage_within_class": LEAKAGE_WITHIN_CLASS,
    "mi": INFORMATION,
    "sensitivity": Sensitivity(),
    "spread": Spread(),
    "flip_rate": FlipRate(),
    "distance": Distance(),
    "meaning_kept": MeaningKept(),
    "template_sensitivity": OnTemplates(Sensitivity()),
    "template_spread": OnTemplates(Spread()),
    "template_flip_rate": OnTemplates(FlipRate()),
    "drift": Drift(),
    "variant_drift": VariantDrift(),
    "agreement": AGREEMENT,
    "listed_agreement": ListedAgreement(),
    "perplexity": Perplexity(),
}
_ROLES: dict[Scope, tuple[Role, ...]] = {
    "every concept": ("suppress", "search", "keep"),
    "unkept concepts": ("suppress", "search"),
    "suppressed concepts": ("suppress",),
}


def family(name: str) -> str:
    return name.partition("/")[0]


def concept_of(name: str) -> str:
    return name.partition("/")[2]


def metric_of(name: str) -> Metric[Any]:
    return METRICS[family(name)]


def sign(name: str) -> int:
    """Return +1 for a metric of which higher values are better, and otherwise -1."""
    return 1 if metric_of(name).higher_is_better else -1


def task_metric(objectives: Sequence[str]) -> str:
    """Return the first objective that measures task quality, or group-balanced accuracy."""
    measures = (name for name in objectives if metric_of(name).measures_the_task)
    return next(measures, "group_balanced_accuracy")


def concepts_behind(name: str, schema: AnySchema) -> tuple[str, ...]:
    """Return the concept in `metric/concept`, or all concepts that a plain `metric` combines."""
    if concept_of(name):
        return (concept_of(name),)
    metric = metric_of(name)
    if metric.scope not in _ROLES:
        return ()
    return tuple(c for c in schema.names(*_ROLES[metric.scope]) if metric.applies(schema, c))


def all_metrics(schema: AnySchema) -> list[str]:
    """List the metrics that apply: first the overall ones, and then those for each concept."""
    bare = [n for n, m in METRICS.items() if m.applies(schema, "") or concepts_behind(n, schema)]
    return bare + [
        f"{name}/{concept}"
        for name, metric in METRICS.items()
        for concept in schema.names()
        if metric.applies(schema, concept)
    ]


def all_scores(observed: Observations) -> dict[str, Draws]:
    """Score every metric that applies, with NaN for any that these rows cannot support."""
    schema = observed.schema
    # Going concept by concept lets the metrics share each concept's counts.
    scores = {
        f"{name}/{concept}".removesuffix("/"): metric.score(observed, concept)
        for concept in ("", *schema.names())
        for name, metric in METRICS.items()
        if metric.applies(schema, concept)
    }
    for name, metric in METRICS.items():
        parts = [scores[f"{name}/{concept}"] for concept in concepts_behind(name, schema)]
        if parts:
            scores[name] = metric.combine(np.stack(np.broadcast_arrays(*parts)))
    return {name: scores[name] for name in all_metrics(schema)}
