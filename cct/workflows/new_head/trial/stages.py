"""The stages that train a model. Each runs only if the store lacks its result."""

from dataclasses import replace
from functools import partial

import torch

from cct.core.labels import MISSING, TARGET, Labels
from cct.core.parameters import INPUT_LAYER
from cct.heads.head import HeadSetup
from cct.heads.predictor import HeadModel, Predictor
from cct.heads.thresholds import GroupThresholds
from cct.methods.method import Method
from cct.methods.suppressor import ChainedEdit, Factorisation, Hints, NoEdit
from cct.nn.context import Context
from cct.nn.standardiser import as_vectors, spaced_sample
from cct.storage.storable import Storable, pack, unpack
from cct.storage.store import Artifact, Key
from cct.workflows.new_head.trial import adjusting
from cct.workflows.new_head.trial.base import Parts, Trial
from cct.workflows.new_head.trial.keys import edit_keys, fitted_concepts, head_key, thresholds_key
from cct.workflows.new_head.trial.recipe import LINEAR_ERASER, HeadRecipe, Training
from cct.workflows.new_head.trial.training_rows import (
    edited,
    examples,
    fit_head,
    rows_for_the_edit,
    rows_for_the_head,
)

WATCHED_ROWS = 512
"""A learning curve is scored on this many validation rows. More would slow every epoch."""
STANDARDISED_ROWS = 4000
"""Means and spreads are estimated on this many rows. More cost time and change them little."""


def assemble_edit(recipe: HeadRecipe, parts: Parts) -> Storable:
    if recipe.fit() is None:
        return NoEdit()
    edit = unpack(parts["suppressor"], Storable)
    if isinstance(edit, Factorisation):
        edit = edit.select(
            [n for n in recipe.suppress if n in edit.concepts], str(recipe.prototype)
        )
    return ChainedEdit(edit, unpack(parts["erasure"], Storable)) if "erasure" in parts else edit


def assemble(recipe: HeadRecipe, parts: Parts) -> Predictor:
    thresholds = (
        unpack(parts["thresholds"], GroupThresholds) if recipe.training.thresholds else None
    )
    head = unpack(parts["target"], HeadModel)
    shifts = adjusting.assemble(parts) if recipe.edits_predictions else None
    return Predictor(assemble_edit(recipe, parts), head, thresholds, shifts).freeze()


def model_keys(trial: Trial) -> list[Key]:
    """List the keys of a model's parts, in the order in which they are trained."""
    task, recipe = trial.task, trial.recipe
    head = head_key(task, recipe, trial.replicate, trial.folds)
    keys = [*edit_keys(task, recipe, trial.replicate), head]
    if recipe.training.thresholds:
        keys.append(thresholds_key(task, head))
    if recipe.edits_predictions:
        keys.append(adjusting.stage_key(trial, head))
    return keys


def train_parts(trial: Trial) -> Parts:
    parts = Parts()
    for key in model_keys(trial):
        parts[key.stage] = trial.stored(key, partial(_STAGES[key.stage], trial, parts))
    return parts


def train_model(trial: Trial) -> Predictor:
    return assemble(trial.recipe, train_parts(trial)).to(trial.context.device)


def trained_suppressor(trial: Trial) -> Storable:
    key = edit_keys(trial.task, trial.recipe, trial.replicate)[0]
    stored = trial.stored(key, partial(_fit_suppressor, trial, {}))
    return unpack(stored, Storable).to(trial.context.device)


def _fit_suppressor(trial: Trial, _: Parts, context: Context) -> Artifact:
    task, fit = trial.task, trial.recipe.fit(trial.task.edits.screened_out)
    assert fit is not None
    features, labels = rows_for_the_edit(trial)
    codes = {name: torch.from_numpy(column) for name, column in labels.concepts.items()}
    keep = {name: codes[name] for name in task.schema.names("keep")}
    if task.edits.protects_target:
        keep[TARGET] = torch.from_numpy(labels.target)
    is_picture = fit.layer == INPUT_LAYER and features.ndim == 4
    hints = Hints(
        image_shape=tuple(features.shape[1:]) if is_picture else None,
        categories=task.categories_at(fit.layer),
        measurements={name: torch.from_numpy(each) for name, each in labels.measurements.items()},
    )
    fitted = task.edits.method(fit.method.name).fit(
        {name: value for name, value in fit.method.values.items() if name != "edit_rows"},
        as_vectors(features.to(context.device)),
        {name: codes[name] for name in fitted_concepts(task, fit)},
        keep=keep,
        reference={concept.name: concept.reference for concept in task.schema.concepts},
        context=context,
        hints=hints,
    )
    return pack(fitted)


def _fit_erasure(trial: Trial, parts: Parts, context: Context) -> Artifact:
    erased = trial.recipe.erased_afterwards(trial.task.edits.screened_out)
    features, labels = rows_for_the_edit(trial)
    edit = assemble_edit(trial.recipe, parts).to(context.device)
    features = edited(features.to(context.device), edit)
    codes = {name: torch.from_numpy(labels.concepts[name]) for name in erased}
    return pack(
        Method(LINEAR_ERASER).fit({}, features, codes, keep={}, reference={}, context=context)
    )


def head_setup(trial: Trial) -> HeadSetup:
    task, recipe, pretrained = trial.task, trial.recipe, None
    inputs = trial.store.get(task.splits.train.features).tensors[INPUT_LAYER]
    if recipe.transfer == "concat" and task.heads.network.trained_first:
        pretrained = train_model(
            replace(trial, recipe=HeadRecipe(head=recipe.head), folds=())
        ).target.own
        assert pretrained is not None
        sample = spaced_sample(inputs, STANDARDISED_ROWS).to(trial.context.device)
        pretrained.standardiser.fit(pretrained(sample))
    return HeadSetup(
        values=recipe.head.values,
        classes=task.target.outputs(task.schema),
        target=task.target,
        network=task.heads.network,
        input_shape=list(inputs.shape[1:]),
        edits_input=recipe.transfer == "network",
        pretrained=pretrained,
        epoch_rows=len(inputs),
        given_scores=task.heads.given_scores,
        categories=task.ranked_at(recipe.layer),
    )


def _fit_head(trial: Trial, parts: Parts, context: Context) -> Artifact:
    edit, setup = assemble_edit(trial.recipe, parts).to(context.device), head_setup(trial)
    train, labels = rows_for_the_head(trial, edit, setup)
    watched = examples(trial, trial.task.splits.validation, edit, setup, WATCHED_ROWS)
    return pack(fit_head(trial, train, labels, watched, setup, context))


def _fit_shifts(trial: Trial, parts: Parts, context: Context) -> Artifact:
    return adjusting.fit_stage(
        trial, unpack(parts["target"], HeadModel), head_setup(trial), context
    )


def _fit_thresholds(trial: Trial, parts: Parts, context: Context) -> Artifact:
    plain = replace(trial.recipe, training=Training())
    task, predictor = trial.task, assemble(plain, parts).to(context.device)
    goal, positive = task.heads.threshold_goal, task.schema.positive
    assert goal is not None
    assert positive is not None
    labels = Labels.joined([trial.labels(split) for split in task.splits.held_out])
    logits = torch.cat(
        [predictor.logits(trial.rows(split)).cpu() for split in task.splits.held_out]
    )
    drawn, values = labels.drawn_by_weight(), task.schema.concept(goal.concept).values
    known = drawn[labels.target[drawn] != MISSING]
    thresholds = GroupThresholds(goal.concept, len(values), positive)
    thresholds.fit(logits[known], labels.target[known], labels.concepts[goal.concept][known], goal)
    return pack(thresholds)


_STAGES = {
    "suppressor": _fit_suppressor,
    "erasure": _fit_erasure,
    "target": _fit_head,
    "thresholds": _fit_thresholds,
    adjusting.STAGE: _fit_shifts,
}
