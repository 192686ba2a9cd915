"""Which baselines the labels allow, and what the thresholds aim at."""

import numpy as np

from cct.data.association import associations
from cct.data.checks import group_sizes
from cct.data.dataset import Dataset
from cct.errors import InputError
from cct.labels import MISSING, Labels, Schema
from cct.metric_names import GAPS, family, task_metric
from cct.spec.schema import Spec
from cct.transfer.thresholds import ThresholdGoal

USUAL = ("no_edit", "target_only", "group_balanced", "retrained_head", "group_thresholds")
ON_HELD_OUT_ROWS = ("retrained_head", "group_thresholds")
FEWEST_TO_SPARE = 100
"""Validation rows, below which none are set aside for a baseline that was not asked for."""
SHARE_OF_A_BOUND = 0.5
"""Thresholds that aimed at a bound itself would break it on every other set of new rows."""


def _has_groups(labels: Labels, schema: Schema) -> bool:
    return any(
        ((labels.concepts[name] != MISSING) & (labels.target != MISSING)).any()
        for name in schema.names("suppress", "search")
    )


def representative_is_enough(dataset: Dataset) -> bool:
    """Whether it has labelled rows in each group that validation has."""
    own, scored = (
        group_sizes(dataset.splits[name].labels, dataset.schema)
        for name in ("representative", "validation")
    )
    return all(
        own[name][scored[name] > 0].all() for name in dataset.schema.names("suppress", "search")
    )


def resolve_baselines(spec: Spec, dataset: Dataset) -> list[str]:
    schema, splits, lacking = dataset.schema, dataset.splits, {}
    if not _has_groups(splits["train"].labels, schema):
        lacking["group_balanced"] = "needs concept labels in the training split"
    if len(schema.classes) != 2:
        lacking["group_thresholds"] = "is for a target with two classes"
    if spec.search.baselines is not None:
        for name in set(spec.search.baselines) & set(lacking):
            raise InputError(f"search.baselines: {name} {lacking[name]}. Remove it.")
        return list(spec.search.baselines)
    can_spare = len(np.unique(splits["validation"].labels.units)) >= FEWEST_TO_SPARE
    has_held_out = can_spare or representative_is_enough(dataset)
    return [n for n in USUAL if n not in lacking and (has_held_out or n not in ON_HELD_OUT_ROWS)]


def threshold_goal(spec: Spec, dataset: Dataset) -> ThresholdGoal:
    """For the concept of the first gap that the spec names, or else the likeliest shortcut."""
    schema = dataset.schema
    ties = associations(dataset)
    named = [
        m for m in (*spec.constraints, *(spec.objectives or ())) if family(m) in (*GAPS, "hgr")
    ]
    likeliest = max(
        schema.names("suppress") or schema.names("search"), key=lambda n: ties[n]["train"] or 0
    )
    concepts = [metric.partition("/")[2] or likeliest for metric in named]
    gaps: dict[str, float] = {}
    for metric, concept in zip(named, concepts, strict=True):
        if concept == concepts[0]:
            bound = spec.constraints.get(metric)
            gap = "dp_gap" if family(metric) == "hgr" else family(metric)
            gaps.setdefault(gap, SHARE_OF_A_BOUND * ((bound and bound.max) or 0.0))
    return ThresholdGoal(
        concept=next(iter(concepts), likeliest),
        metric=family(task_metric(spec.objectives or ())),
        gaps=gaps,
    )
