"""Every metric of one model on one set of rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cct.context import Context
from cct.labels import Codes, Labels, Schema, unit_folds
from cct.metric_names import ABOUT_A_CONCEPT, all_metrics
from cct.metrics.folds import FOLDS
from cct.metrics.information import information_metrics
from cct.metrics.leakage import leakage_metrics, probed_rows
from cct.metrics.predictions import prediction_metrics
from cct.metrics.probes import conditioned, conditioned_by_fold
from cct.metrics.resampling import Draws, Resampler, mean_of_known


@dataclass(frozen=True, kw_only=True)
class Effort:
    resamples: int
    probed_rows: int
    within_class: bool
    information_steps: int = 0
    """The most that MINE trains for; 0 leaves it out."""
    all_probes: bool = False
    """Whether trees and nearest neighbours join the linear and MLP probes."""


FULL_INFORMATION_STEPS = 1200
"""Where a spec asks for mutual information. Other answers give it from a short run."""
MOST_CONCEPTS_FOR_ROUGH_INFORMATION = 6
FOR_THE_ANSWER = Effort(
    resamples=1000, probed_rows=20_000, within_class=True, information_steps=150, all_probes=True
)


def score_leakage(
    head_input: Callable[[Tensor], Tensor],
    labels: Labels,
    schema: Schema,
    effort: Effort,
    context: Context,
) -> dict[str, Draws]:
    """`head_input` gives all that the head sees for the rows at these positions."""
    rows = probed_rows(labels, effort.probed_rows)
    labels = labels.take(rows)
    resampler = Resampler(labels.units, effort.resamples)
    with torch.no_grad():
        seen = head_input(torch.from_numpy(rows)).to(context.device).detach()
        inputs = conditioned_by_fold(seen, unit_folds(labels.units, FOLDS, context.seed))
    unwhitened = seen if effort.all_probes else None
    metrics: dict[str, Draws] = {}
    for within_class in (False, True) if effort.within_class else (False,):
        metrics |= leakage_metrics(
            inputs, unwhitened, labels, schema, resampler, context, within_class=within_class
        )
    if steps := effort.information_steps:
        concepts = schema.names() if steps >= FULL_INFORMATION_STEPS else _roughly_scored(schema)
        metrics |= information_metrics(
            conditioned(seen, seen), labels, concepts, resampler, steps, context
        )
    return metrics


def _roughly_scored(schema: Schema) -> tuple[str, ...]:
    """Every concept, or else those that must go, as long as they are few."""
    choices = (schema.names(), schema.names("suppress"), ())
    return next(names for names in choices if len(names) <= MOST_CONCEPTS_FOR_ROUGH_INFORMATION)


def all_scores(
    predicted: Codes, leakage: dict[str, Draws], labels: Labels, schema: Schema, resamples: int
) -> dict[str, Draws]:
    """Every name in `all_metrics`, with NaN for what cannot be scored."""
    metrics = prediction_metrics(predicted, labels, schema, Resampler(labels.units, resamples))
    metrics |= leakage
    unscored = np.full(1 + resamples, np.nan)

    def over(name: str, concepts: tuple[str, ...]) -> Draws:
        return np.stack([metrics.get(f"{name}/{concept}", unscored) for concept in concepts])

    every, must_go = schema.names(), schema.names("suppress")
    metrics["group_balanced_accuracy"] = mean_of_known(over("group_balanced_accuracy", every), 0)
    metrics["worst_group_accuracy"] = np.fmin.reduce(over("worst_group_accuracy", every))
    if must_go:
        metrics |= {name: np.fmax.reduce(over(name, must_go)) for name in ABOUT_A_CONCEPT}
    names = all_metrics(every, any_must_go=bool(must_go))
    return {name: metrics.get(name, unscored) for name in names}
