"""Choosing the baselines that the labels allow, and the goal of per-group decision thresholds."""

import numpy as np

from cct.core.errors import InputError, not_one_of
from cct.data.association import associations
from cct.data.checks import group_sizes
from cct.data.dataset import Dataset
from cct.heads.thresholds import ThresholdGoal
from cct.metrics import concept_of, family, metric_of, task_metric
from cct.metrics.fairness import GapMetric, MaximalCorrelation
from cct.spec.schema import Spec
from cct.workflows.new_head.target_kinds import target_kind
from cct.workflows.new_head.trial.baselines import BASELINES

FEWEST_TO_SPARE = 100
"""With fewer validation rows than this, none are set aside to train a default baseline."""
SHARE_OF_A_BOUND = 0.5
"""Per-group decision thresholds aim at this share of the largest fairness gap that is allowed.

If they aimed at the limit itself, they would exceed it half of the time.
"""


def representative_is_enough(dataset: Dataset) -> bool:
    """Whether the split for fitting edits has labelled rows in each group that validation has."""
    own, scored = (
        group_sizes(dataset.splits[name].labels, dataset.schema)
        for name in ("representative", "validation")
    )
    return all(
        own[name][scored[name] > 0].all() for name in dataset.schema.names("suppress", "search")
    )


def resolve_baselines(given: list[str] | None, dataset: Dataset) -> list[str]:
    train = dataset.splits["train"].labels
    if not target_kind(dataset.schema).is_predicted:
        if others := [name for name in given or () if name != "no_edit"]:
            raise InputError(f"search.baselines: {others[0]} needs `data.target`. Remove it.")
        return ["no_edit"]
    for name in given or ():
        if name not in BASELINES:
            raise not_one_of("search.baselines", "value", name, BASELINES)
        if obstacle := BASELINES[name].obstacle(dataset.schema, train):
            raise InputError(f"search.baselines: {name} {obstacle}. Remove it.")
    can_spare = len(np.unique(dataset.splits["validation"].labels.units)) >= FEWEST_TO_SPARE
    has_held_out = can_spare or representative_is_enough(dataset)
    return given or [
        name
        for name, each in BASELINES.items()
        if each.is_default
        and not each.obstacle(dataset.schema, train)
        and (has_held_out or not each.uses_held_out)
    ]


def threshold_goal(spec: Spec, dataset: Dataset) -> ThresholdGoal:
    """Choose the concept whose values get separate decision thresholds, and the gaps to aim at.

    It is the concept of the spec's first fairness gap, or else the one that is most associated with
    the target in training.
    """
    schema = dataset.schema
    ties = associations(dataset)
    named = [
        m
        for m in (*spec.constraints, *(spec.objectives or ()))
        if isinstance(metric_of(m), GapMetric | MaximalCorrelation)
    ]
    likeliest = max(
        schema.names("suppress") or schema.names("search"), key=lambda n: ties[n]["train"] or 0
    )
    concepts = [concept_of(metric) or likeliest for metric in named]
    gaps: dict[str, float] = {}
    for metric, concept in zip(named, concepts, strict=True):
        if concept == concepts[0]:
            bound = spec.constraints.get(metric)
            gap = "dp_gap" if family(metric) in ("hgr", "dp_ratio") else family(metric)
            gaps.setdefault(gap, SHARE_OF_A_BOUND * ((bound and bound.max) or 0.0))
    return ThresholdGoal(
        concept=next(iter(concepts), likeliest),
        metric=family(task_metric(spec.objectives or ())),
        gaps=gaps,
    )
