"""Scoring the constraints on the very model that a trial would export."""

import numpy as np
import torch

from cct.core.labels import MISSING, Labels
from cct.metrics import all_scores, concept_of, concepts_behind, family, metric_of
from cct.metrics.bootstrap import Draws
from cct.metrics.certificate import fairness_bounds
from cct.metrics.fairness import GapMetric
from cct.metrics.predictions import Predictions
from cct.metrics.readability import ProbedMetric
from cct.metrics.variant_groups import Reaction
from cct.workflows.new_head.trial.adjusting import out_of_fold_outputs
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.reactions import reaction_of
from cct.workflows.new_head.trial.stages import train_model, train_parts
from cct.workflows.new_head.trial.training_rows import labels_for_the_head


def _scores(
    trial: Trial, outputs: torch.Tensor, labels: Labels, reaction: Reaction | None, resamples: int
) -> dict[str, Draws]:
    task = trial.task
    predicted = task.target.decide(outputs)
    scores = all_scores(
        Predictions(
            predicted,
            {},
            labels,
            task.schema,
            resamples,
            task.scoring.judged_on,
            reaction,
            task.target.probabilities(outputs),
        )
    )
    return {name: draws for name, draws in scores.items() if not np.isnan(draws[0])}


def on_own_rows(trial: Trial) -> dict[str, float]:
    """Score each constraint on the predictions of the model that would be exported.

    The rows are all labelled rows outside test, if those were drawn from one set. Otherwise they
    are validation alone, because the training split may have a bias that new rows lack.
    """
    trial, task = trial.final(), trial.task
    names = [
        name for name in task.scoring.constraints if not isinstance(metric_of(name), ProbedMetric)
    ]
    if not names:
        return {}
    has_variants = any(concept.has_variants for concept in task.schema.concepts)
    others = (
        [task.splits.train, *task.splits.held_out]
        if task.splits.is_one_pool and not has_variants
        else []
    )
    predictor, splits = train_model(trial), [task.splits.validation, *others]
    labels = Labels.joined([trial.labels(split) for split in splits])
    logits = torch.cat([predictor.logits(trial.rows(split)) for split in splits])
    outputs, known = predictor.decide(logits, labels.concepts), labels.target != MISSING
    reaction = reaction_of(trial, outputs, task.splits.validation)
    scores = _scores(trial, outputs[torch.from_numpy(known)], labels.take(known), reaction, 0)
    return {name: float(scores[name][0]) for name in names if name in scores}


def is_scored_out_of_fold(trial: Trial) -> bool:
    recipe = trial.recipe
    return recipe.edits_predictions and recipe.training.on_all and trial.task.splits.is_one_pool


def cross_fitted_gaps(trial: Trial, resamples: int) -> dict[str, Draws]:
    """Score the constrained fairness gaps of a model with shifted outputs on all non-test rows.

    Each row is scored by a head and a concept classifier that did not learn from it. Validation
    alone has a small share of these rows, and would pass or fail a model near its limit by chance.
    """
    task = trial.task
    bounded = {
        (family(name), concept)
        for name, _, _ in fairness_bounds(task.scoring.constraints)
        for concept in concepts_behind(name, task.schema)
    }
    if not (bounded and is_scored_out_of_fold(trial)):
        return {}
    outputs = out_of_fold_outputs(train_parts(trial.final()))
    scores = _scores(trial, outputs, labels_for_the_head(trial.final()), None, resamples)
    return {
        name: draws
        for name, draws in scores.items()
        if name in task.scoring.constraints or (family(name), concept_of(name)) in bounded
        if isinstance(metric_of(name), GapMetric)
    }
