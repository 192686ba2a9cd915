"""Computing the edited weights for one trial."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial

import torch

from cct.nn.checkpoint import Checkpoint
from cct.nn.context import Context
from cct.records.recipe import Edit, Recipe
from cct.sources.backbone import Tensors
from cct.sources.whole.sites import Site
from cct.storage.store import Artifact, Key
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.methods.method import SCALE
from cct.workflows.in_place.methods.training import fine_tune
from cct.workflows.in_place.trial.folding import Change, all_folded
from cct.workflows.in_place.trial.recipe import unscaled
from cct.workflows.in_place.trial.workspace import Workspace

FINE_TUNING = "fine_tuning"


def _stored(
    space: Workspace, recipe: Recipe, context: Context, fit: Callable[[Context], Tensors]
) -> Tensors:
    """Return a trained edit's tensors from the cache, or else train it from its last checkpoint."""
    task, edit = space.task, unscaled(recipe).edit
    assert edit is not None
    roles = {
        name: {"name": name, "role": each.role, "way": each.key, "width": each.width}
        | {"kept": each.kept, "contrast": each.contrast}
        for name, each in task.schema.concepts.items()
    }
    arguments = [recipe.layer, edit.method.name, edit.method.values, edit.concepts, task.options]
    key = Key.of("edit", 1, {"of": arguments, "roles": roles, "seed": task.seed}, task.train)
    saving = Checkpoint(space.store, Key("checkpoint", key.digest), task.checkpoint_seconds)

    def compute() -> Artifact:
        fitted = fit(replace(context, checkpoint=saving))
        return Artifact({name: each.detach() for name, each in fitted.items()})

    stored = space.store.get_or_compute(key, compute)
    return {name: each.to(space.device) for name, each in stored.tensors.items()}


def _changes(space: Workspace, recipe: Recipe, edit: Edit, context: Context) -> dict[Site, Change]:
    method, sites = WEIGHT_METHODS[edit.method.name], space.task.structure.band(recipe.layer)
    if not method.is_trained:
        return method.changes(space, sites, edit, context)

    def fit(context: Context) -> Tensors:
        changes = method.changes(space, sites, edit, context).items()
        return {f"{s.name}/{part}": t for s, each in changes for part, t in vars(each).items()}

    stored, parts = _stored(space, recipe, context, fit), [each.name for each in fields(Change)]
    return {
        site: method.kind_of_change(space, site)(*(stored[f"{site.name}/{n}"] for n in parts))
        for site in sites
    }


@torch.no_grad()
def _scaled(space: Workspace, weights: Tensors, scale: float) -> Tensors:
    original = space.network.model.get_parameter
    return {name: original(name).lerp(each, scale) for name, each in weights.items()}


def edited_weights(space: Workspace, recipe: Recipe, context: Context) -> tuple[Tensors, int]:
    """Return the weights that the trial changes, and the first block that has any of them."""
    edit, context = recipe.edit, context.for_stage("edit", space.task.seed)
    if edit is None:
        return {}, len(space.task.structure.blocks)
    if edit.method.name == FINE_TUNING:
        weights, first = _stored(space, recipe, context, partial(fine_tune, space, edit)), 0
    else:
        changes = _changes(space, recipe, edit, context)
        if edit.method.values.get("is_random"):
            generator = torch.Generator().manual_seed(context.seed)
            changes = {site: change.turned(generator) for site, change in changes.items()}
        with torch.no_grad():
            weights = all_folded(space.network.model, changes)
        first = min(site.block for site in changes)
    scale = edit.method.values.get(SCALE.name)
    return weights if scale is None else _scaled(space, weights, scale), first
