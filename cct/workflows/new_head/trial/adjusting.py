"""Fitting the method `adjust`, which closes fairness gaps by shifting a head's outputs.

A classifier estimates each row's concept values, and the row's shift depends on that estimate.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import MISSING, Codes, Labels
from cct.heads import HEADS
from cct.heads.adjustment import Readings, fit_shifts
from cct.heads.head import Examples, HeadSetup
from cct.heads.predictor import Adjustment, HeadModel, Rows, group_chances
from cct.methods.suppressor import NoEdit
from cct.nn.context import Context
from cct.nn.optimisers import in_chunks
from cct.storage.storable import pack, unpack
from cct.storage.store import Artifact, Key
from cct.workflows.new_head.trial.base import Parts, Trial
from cct.workflows.new_head.trial.keys import head_splits, split_keys, validation_rows
from cct.workflows.new_head.trial.training_rows import fit_head, folds_of, rows_for_the_head

MOST_VALUES_FOR_TREES = 10
"""Boosting grows a tree for each class in each round, so more classes get an MLP instead."""
READER = {
    "trees": 80,
    "class_weight": "none",
    "hidden": 64,
    "learning_rate": 5e-3,
    "weight_decay": 1e-2,
    "epochs": 15,
    "batch_size": 256,
}
"""The concept classifier is small and untuned, because it is fitted four times in a trial."""
ROWS_A_LEAF, FEWEST_LEAVES, MOST_LEAVES = 250, 3, 16
"""The concept classifier's trees get one leaf for this many rows, within these limits.

Larger trees memorise a small training set, so shifts fitted on it would not suit new rows.
"""
UNWATCHED_ROWS = 64
"""A head is scored on this many rows after each epoch. Nobody sees these scores, so a few do."""
STAGE, OUT_OF_FOLD = "adjustment", "out_of_fold"


def leaves_for(rows: int) -> int:
    return int(np.clip(rows // ROWS_A_LEAF, FEWEST_LEAVES, MOST_LEAVES))


def _reader_key(trial: Trial) -> Key:
    task, recipe = trial.task, trial.recipe
    of_folds, validation = validation_rows(task, trial.folds)
    arguments = {"layer": recipe.layer, "of": recipe.suppress, "table": task.heads.is_table}
    if ranked := task.ranked_at(recipe.layer):
        arguments["ranked"] = ranked
    parents = [*split_keys(*head_splits(task, recipe)), *validation]
    return Key.of("reader", 2, arguments | of_folds, parents)


def stage_key(trial: Trial, head: Key) -> Key:
    schema = trial.task.schema
    arguments: dict[str, object] = {
        "gaps": trial.task.scoring.gap_limits(schema),
        "positive": schema.positive,
    }
    arguments["margin"] = trial.task.scoring.aimed_errors
    return Key.of(STAGE, 3, arguments, [head, _reader_key(trial)])


def assemble(parts: Parts) -> Adjustment:
    return unpack(_without_outputs(parts[STAGE]), Adjustment)


def out_of_fold_outputs(parts: Parts) -> Tensor:
    """Return each training row's shifted outputs, from models that did not learn from that row."""
    return parts[STAGE].tensors[OUT_OF_FOLD]


def _out_of_fold(fit: Callable[[Codes], HeadModel], train: Examples, labels: Labels) -> Tensor:
    """Return each row's outputs from a model that `fit` trains on the other folds."""
    fold, positions, outputs = folds_of(labels), [], []
    for each in np.unique(fold):
        own = np.flatnonzero(fold == each)
        positions.append(own)
        model = fit(np.flatnonzero(fold != each)).to(train.target.device)
        outputs.append(_outputs(model, train.rows[torch.from_numpy(own)]))
    return torch.cat(outputs)[np.argsort(np.concatenate(positions))].cpu()


def _outputs(model: HeadModel, rows: Rows) -> Tensor:
    return in_chunks(lambda chunk: model(rows[chunk]), len(rows))


def _fit_reader(trial: Trial, train: Examples, labels: Labels, context: Context) -> Artifact:
    """Fit a classifier of the concepts' joint value, and keep its out-of-fold logits."""
    columns = np.stack([labels.concepts[name] for name in trial.recipe.suppress], axis=1)
    is_known, codes = (columns != MISSING).all(1), np.full(len(labels), MISSING)
    values, found = np.unique(columns[is_known], axis=0, return_inverse=True)
    codes[is_known] = found.ravel()
    train = Examples(Rows(train.rows.features, None), torch.from_numpy(codes).to(context.device))
    suits_trees = trial.task.heads.is_table and len(values) <= MOST_VALUES_FOR_TREES
    head = HEADS["trees" if suits_trees else "mlp"]
    setup = HeadSetup(
        values=READER | {"leaves": leaves_for(len(labels))},
        classes=len(values),
        categories=trial.task.ranked_at(trial.recipe.layer),
    )

    def fit(rows: Codes) -> HeadModel:
        rows = rows[is_known[rows]]
        own = train[torch.from_numpy(rows)]
        if (weights := labels.weights) is not None:
            own = replace(own, weights=torch.from_numpy(weights[rows]))
        return head.fit(own, own[:UNWATCHED_ROWS], setup, context)

    reader = pack(fit(np.arange(len(labels))))
    return Artifact(reader.tensors | {OUT_OF_FOLD: _out_of_fold(fit, train, labels)}, reader.notes)


def _without_outputs(stored: Artifact) -> Artifact:
    """Drop the out-of-fold outputs that are stored beside a module's weights."""
    return Artifact({n: t for n, t in stored.tensors.items() if n != OUT_OF_FOLD}, stored.notes)


def fit_stage(trial: Trial, head: HeadModel, setup: HeadSetup, context: Context) -> Artifact:
    """Fit the offsets that close the fairness gaps when they are added to the head's outputs.

    The result also holds each training row's out-of-fold outputs, with the offsets added.
    """
    task, schema = trial.task, trial.task.schema
    # These fits are steps of one stage. They neither save checkpoints nor draw curves.
    context = replace(context, checkpoint=None, on_epoch=None)
    train, labels = rows_for_the_head(trial, NoEdit(), setup)
    stored = trial.store.get_or_compute(
        _reader_key(trial),
        lambda: _fit_reader(trial, train, labels, context.for_stage("reader", 0)),
    )
    reader = unpack(_without_outputs(stored), HeadModel).to(context.device)

    def fit(rows: Codes) -> HeadModel:
        own = train[torch.from_numpy(rows)]
        return fit_head(trial, own, labels.take(rows), own[:UNWATCHED_ROWS], setup, context)

    outputs = _out_of_fold(fit, train.as_read(setup), labels)
    limits = task.scoring.gap_limits(schema)
    gaps = {name: limits.get(name, {"dp_gap": 0.0}) for name in trial.recipe.suppress}
    by_class = any(gap in ("tpr_gap", "tnr_gap") for each in gaps.values() for gap in each)
    chances = group_chances(stored.tensors[OUT_OF_FOLD], outputs, by_class=by_class)
    # For regression, shifts are fitted in standard deviations of the target. For classification,
    # `schema.spread` is 1, so nothing is rescaled.
    gaps = {
        n: {gap: most / schema.spread for gap, most in each.items()} for n, each in gaps.items()
    }
    standardised = (outputs - schema.mean) / schema.spread
    own = _outputs(head.to(context.device), train.as_read(setup).rows)
    read = _outputs(reader, Rows(train.rows.features, None))
    fitted = Readings(
        (own - schema.mean) / schema.spread, group_chances(read, own, by_class=by_class)
    )
    shifts = fit_shifts(
        standardised,
        chances,
        labels,
        gaps,
        task.target,
        schema.positive,
        fitted,
        task.scoring.aimed_errors,
    )
    adjustment = Adjustment(reader, len(shifts), shifts.shape[1], by_class)
    adjustment.shifts = schema.spread * shifts
    packed = pack(adjustment)
    shifted = outputs + chances @ adjustment.shifts
    return Artifact(packed.tensors | {OUT_OF_FOLD: shifted}, packed.notes)
