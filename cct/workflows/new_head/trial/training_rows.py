"""The rows that an edit and a head learn from, and their weights."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import MISSING, TARGET, Codes, Labels
from cct.data.splits import carve
from cct.heads import HEADS
from cct.heads.group_weights import group_weights
from cct.heads.head import Examples, HeadSetup
from cct.heads.lazy_features import COPIED_NUMBERS, LazyFeatures
from cct.heads.predictor import HeadModel, Rows
from cct.methods.suppressor import NoEdit
from cct.methods.within_class import untied
from cct.nn.context import Context
from cct.nn.optimisers import in_chunks
from cct.nn.standardiser import ROWS_FOR_STATISTICS, as_vectors
from cct.storage.storable import Storable
from cct.workflows.new_head.target_kinds import target_kind
from cct.workflows.new_head.trial.base import EVERY_FOLD, Trial
from cct.workflows.new_head.trial.keys import edit_splits, head_splits
from cct.workflows.new_head.trial.task import StoredSplit


def folds_of(labels: Labels) -> Codes:
    """Assign each row to a fold, so that each fold gets its share of every group."""
    strata = [labels.target, *labels.concepts.values()]
    return carve(labels.units, strata, [1.0] * len(EVERY_FOLD), seed=0)


def untied_rows(features: Tensor, labels: Labels, names: tuple[str, ...]) -> tuple[Tensor, Labels]:
    """Shuffle class effects among labelled rows, so these concepts are independent of the class."""
    known = np.flatnonzero(labels.target != MISSING)
    features, labels = features[known], labels.take(known)
    codes = {name: torch.from_numpy(labels.concepts[name]) for name in names}
    moved, donors = untied(as_vectors(features), torch.from_numpy(labels.target), codes)
    donated = labels.take(donors.numpy())
    numbers = {name: each for name, each in donated.measurements.items() if name == TARGET}
    labels = replace(labels, target=donated.target, measurements=labels.measurements | numbers)
    return moved.reshape(features.shape), labels


def rows_for_the_edit(trial: Trial) -> tuple[Tensor, Labels]:
    """Return the unedited features that an edit is fitted on, on the CPU, with their labels."""
    features, labels = _unweighted_rows_for_the_edit(trial)
    if labels.weights is None:
        return features, labels
    drawn = labels.drawn_by_weight()
    return features[drawn], labels.take(drawn)


def _unweighted_rows_for_the_edit(trial: Trial) -> tuple[Tensor, Labels]:
    task, recipe = trial.task, trial.recipe
    splits = edit_splits(task, recipe)
    parts = [trial.store.get(split.features).tensors[recipe.layer] for split in splits]
    labels = [trial.labels(split) for split in splits]
    if len(splits) == 1:
        return parts[0], labels[0]
    steps = [-(-len(part) // ROWS_FOR_STATISTICS) for part in parts]
    features = torch.cat([part[::step] for part, step in zip(parts, steps, strict=True)])
    joined = Labels.joined(
        [each.take(np.arange(0, len(each), n)) for each, n in zip(labels, steps, strict=True)]
    )
    if recipe.params["edit_rows"] == "all":
        return features, joined
    # Make the concepts in the search independent of the class. A method that is fitted anew for
    # each set of concepts adds those that it suppresses, which may have been screened out.
    names = (*task.in_play("suppress", "search"), *(() if recipe.prototype else recipe.suppress))
    return untied_rows(features, joined, names)


def edited(features: Tensor, edit: Storable) -> Tensor:
    if isinstance(edit, NoEdit):
        return as_vectors(features)
    return in_chunks(lambda chunk: edit(as_vectors(features[chunk])), len(features))


def _unedited(trial: Trial, split: StoredSplit, setup: HeadSetup) -> Examples:
    labels, device = trial.labels(split), trial.context.device
    unlearned = [torch.from_numpy(labels.concepts[name]) for name in trial.recipe.training.unlearn]
    return Examples(
        trial.rows(split),
        setup.target.truth(labels, trial.task.schema).to(device),
        torch.stack(unlearned, dim=1).to(device) if unlearned else None,
    )


def examples(
    trial: Trial, split: StoredSplit, edit: Storable, setup: HeadSetup, most: int | None = None
) -> Examples:
    """Return a split's rows with edited features, or an evenly spaced sample of `most` rows."""
    found = _unedited(trial, split, setup)
    if most is not None:
        found = found[:: -(-len(found) // most)]
    if found.rows.features is None:
        return found
    rows = replace(found.rows, features=edited(found.rows.features, edit))
    if setup.pretrained is not None:
        rows = Rows(rows.features, None, setup.pretrained(rows.inputs))
    return replace(found, rows=rows)


def _joined(trial: Trial, splits: list[StoredSplit], edit: Storable, setup: HeadSetup) -> Examples:
    if trial.recipe.transfer == "source" and trial.context.device.type == "cpu":
        parts = [_unedited(trial, split, setup) for split in splits]
        features = [part.rows.features for part in parts if part.rows.features is not None]
        if sum(each.numel() for each in features) > COPIED_NUMBERS:
            lazy: Any = LazyFeatures(features, partial(edited, edit=edit))
            return Examples(Rows(lazy, None), torch.cat([part.target for part in parts]))
    return Examples.joined([examples(trial, split, edit, setup) for split in splits])


def _head_rows(trial: Trial) -> tuple[list[StoredSplit], Labels, Codes]:
    """Return a head's training splits, all their labels, and the positions of the rows used."""
    splits = head_splits(trial.task, trial.recipe)
    if trial.folds:
        splits = [*splits, trial.task.splits.validation]
    parts = [trial.labels(split) for split in splits]
    labels = Labels.joined(parts)
    is_used = labels.target != MISSING
    if trial.folds:
        is_used[-len(parts[-1]) :] &= np.isin(folds_of(parts[-1]), trial.folds)
    return splits, labels, np.flatnonzero(is_used)


def labels_for_the_head(trial: Trial) -> Labels:
    _, labels, used = _head_rows(trial)
    return labels.take(used)


def rows_for_the_head(trial: Trial, edit: Storable, setup: HeadSetup) -> tuple[Examples, Labels]:
    splits, labels, used = _head_rows(trial)
    train = _joined(trial, splits, edit, setup)
    if len(used) == len(labels):
        return train, labels
    return train[torch.from_numpy(used)], labels.take(used)


def fit_head(
    trial: Trial,
    train: Examples,
    labels: Labels,
    watched: Examples,
    setup: HeadSetup,
    context: Context,
) -> HeadModel:
    schema, training, weights = trial.task.schema, trial.recipe.training, labels.weights
    if training.balanced:
        concepts = [labels.concepts[name] for name in trial.task.balanced_concepts]
        weights = group_weights(labels.target, concepts, weights)
    if weights is not None:
        train = replace(train, weights=torch.from_numpy(weights))
    if not training.balanced or training.on_all:
        setup = replace(setup, epoch_rows=len(train))
    head = HEADS[trial.recipe.head.name].fit(train, watched, setup, context)
    target_kind(schema).restore_unit(head, schema)
    return head
