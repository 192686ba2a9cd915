"""The key of each stage's result in the store. It holds everything that the result depends on.

Raise a stage's version here when its code changes what it returns. A stage's name also seeds its
random draws, so it is never renamed: the head's stage is called "target".
"""

from dataclasses import asdict, replace
from typing import Any

from cct.heads import HEADS
from cct.nn.context import stage_seed
from cct.storage.store import Key
from cct.workflows.new_head.trial.recipe import Fit, HeadRecipe, Training
from cct.workflows.new_head.trial.task import StoredSplit, Task

Folds = tuple[int, ...]
"""The folds of the validation split that a head learns from."""


def split_keys(*splits: StoredSplit) -> list[Key]:
    return [key for split in dict.fromkeys(splits) for key in (split.features, split.labels)]


def fitted_concepts(task: Task, fit: Fit) -> tuple[str, ...]:
    return task.in_play("suppress", "search") if fit.concepts is None else fit.concepts


def head_splits(task: Task, recipe: HeadRecipe) -> list[StoredSplit]:
    if recipe.training.on_all:
        return [task.splits.train, *task.splits.held_out]
    return task.splits.held_out if recipe.training.on_held_out else [task.splits.train]


def edit_splits(task: Task, recipe: HeadRecipe) -> list[StoredSplit]:
    if recipe.params["edit_rows"] == "representative":
        return [task.splits.representative]
    return [task.splits.train, *task.splits.held_out]


def validation_rows(task: Task, folds: Folds) -> tuple[dict[str, Any], list[Key]]:
    """Return what training on these validation folds adds to a cache key: arguments and parents."""
    return ({"folds": folds}, split_keys(task.splits.validation)) if folds else ({}, [])


def gate_split(task: Task, recipe: HeadRecipe) -> StoredSplit:
    split = (
        task.splits.train if recipe.params["gate_loss"] == "train" else task.splits.gate_validation
    )
    assert split is not None
    return split


def edit_keys(task: Task, recipe: HeadRecipe, replicate: int) -> list[Key]:
    if (fit := recipe.fit(task.edits.screened_out)) is None:
        return []
    method = task.edits.method(fit.method.name)
    arguments = {"zb": None, "tolerance": None, **fit.method.values} | {
        "method": asdict(method),
        "layer": fit.layer,
        "concepts": fitted_concepts(task, fit),
        "keep": [*task.schema.names("keep"), task.edits.protects_target],
        "reference": {concept.name: concept.reference for concept in task.schema.concepts},
        "seed": stage_seed("suppressor", task.seed, replicate) if method.kind.seeded else None,
    }
    if recipe.params["edit_rows"] == "within_class":
        arguments["untied"] = task.in_play("suppress", "search")
    keys = [Key.of("suppressor", 4, arguments, split_keys(*edit_splits(task, recipe)))]
    if erased := recipe.erased_afterwards(task.edits.screened_out):
        after = [recipe.suppress, recipe.prototype]
        keys.append(Key.of("erasure", 1, {"of": erased, "after": after}, keys))
    return keys


def _head_arguments(task: Task, recipe: HeadRecipe, stage: str, replicate: int) -> dict[str, Any]:
    network = None if recipe.transfer == "source" else asdict(task.heads.network)
    if network is not None and recipe.transfer != "concat":
        del network["trained_first"]
    seed = stage_seed(stage, task.seed, replicate) if HEADS[recipe.head.name].seeded else None
    return recipe.to_json() | {
        "classes": len(task.schema.classes),
        "network": network,
        "seed": seed,
    }


def head_key(task: Task, recipe: HeadRecipe, replicate: int, folds: Folds = ()) -> Key:
    recipe = replace(
        recipe.model().up_to_the_head(), training=replace(recipe.training, thresholds=False)
    )
    if recipe.transfer == "network" and recipe.edit is None and recipe.training == Training():
        recipe = HeadRecipe(head=recipe.head)  # It equals a network trained from scratch.
    arguments = _head_arguments(task, recipe, "target", replicate)
    if task.heads.given_scores:
        arguments["scores"] = task.heads.given_scores
    if recipe.head.name == "trees" and (ranked := task.ranked_at(recipe.layer)):
        arguments["ranked"] = ranked
    if recipe.training.balanced:
        arguments["groups"] = task.balanced_concepts
    of_folds, validation = validation_rows(task, folds)
    parents = [*split_keys(task.splits.train, *head_splits(task, recipe)), *validation]
    return Key.of(
        "target", 1, arguments | of_folds, [*parents, *edit_keys(task, recipe, replicate)]
    )


def thresholds_key(task: Task, head: Key) -> Key:
    assert task.heads.threshold_goal is not None
    arguments = {**asdict(task.heads.threshold_goal), "positive": task.schema.positive}
    return Key.of("thresholds", 1, arguments, [head, *split_keys(*task.splits.held_out)])


def gates_key(task: Task, recipe: HeadRecipe, replicate: int) -> Key:
    arguments = _head_arguments(task, recipe, "gates", replicate)
    arguments |= {"gates": asdict(task.edits.gates), "of": task.in_play("search")}
    parents = [*split_keys(task.splits.train), *split_keys(gate_split(task, recipe))]
    return Key.of("gates", 1, arguments, [*parents, *edit_keys(task, recipe, replicate)])


def probes_key(
    task: Task,
    recipe: HeadRecipe,
    replicate: int,
    folds: Folds,
    split: StoredSplit,
    arguments: dict[str, Any],
) -> Key:
    recipe = recipe.up_to_the_head()
    # The probed features depend on the head only if it trains a network on the raw input.
    own = [head_key(task, recipe, replicate, folds)] if recipe.has_own_network else None
    edit = {"edit": [recipe.source_layer, recipe.suppress, recipe.prototype]}
    parents = [*split_keys(split), *(own or edit_keys(task, recipe, replicate))]
    return Key.of("leakage", 4, edit | arguments, parents)
