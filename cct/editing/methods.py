"""The methods of editing in place, and the weights that each trial's recipe gives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from cct.core.errors import InputError
from cct.core.parameters import IN_PLACE, Parameter, Range
from cct.editing import closed_forms
from cct.editing.folding import Change, folded
from cct.editing.training import fine_tune, train_low_rank
from cct.editing.workspace import Workspace
from cct.nn.context import Context
from cct.pipeline.recipe import Choice, Edit, Recipe
from cct.sources.backbone import Tensors
from cct.sources.whole.sites import Site
from cct.storage.store import Artifact, Key

TRAINED, FINE_TUNING = "trained", "fine_tuning"
WHOLE_MODEL = "all"
STRENGTH = Parameter("strength", float, Range(1.0, 1000.0, log=True), least=1e-9)
RANK = Parameter("rank", int, Range(1, 32, log=True), least=1)
PULL = Parameter("pull", float, Range(0.25, 25.0, log=True), least=1e-9)

ClosedForm = Callable[[Workspace, Site, tuple[str, ...], closed_forms.Values], Change]


@dataclass(frozen=True)
class EditMethod:
    searched: Parameter
    closed_form: ClosedForm | None = None
    needs_keep: bool = False


EDIT_METHODS = {
    "variants": EditMethod(STRENGTH, closed_forms.from_variants),
    "leace": EditMethod(RANK, closed_forms.leace),
    "splince": EditMethod(RANK, closed_forms.splince, needs_keep=True),
    TRAINED: EditMethod(PULL),
}


def recipe_of(layer: str = WHOLE_MODEL, edit: Edit | None = None) -> Recipe:
    """By default, the original."""
    return Recipe(head=Choice("own"), layer=layer, transfer=IN_PLACE, edit=edit)


def _stored(space: Workspace, layer: str, edit: Edit, fit: Callable[[], Tensors]) -> Tensors:
    task, values = space.task, edit.method.values
    values.pop("is_random", None)
    arguments = [layer, edit.method.name, values, edit.concepts, task.options]
    roles = {name: vars(concept) for name, concept in task.concepts.items()}
    key = Key.of("edit", 1, {"of": arguments, "roles": roles, "seed": task.seed}, task.train)
    stored = space.store.get_or_compute(key, lambda: Artifact(fit()))
    return {name: each.to(space.device) for name, each in stored.tensors.items()}


def _changes(space: Workspace, layer: str, edit: Edit, context: Context) -> dict[Site, Change]:
    sites, values = space.task.structure.band(layer), edit.method.values
    if (closed_form := EDIT_METHODS[edit.method.name].closed_form) is not None:
        return {site: closed_form(space, site, edit.concepts, values) for site in sites}

    def fit() -> Tensors:
        changes = train_low_rank(space, sites, edit.concepts, values["pull"], context)
        return {f"{n}/{part}": t for n, each in changes.items() for part, t in vars(each).items()}

    stored = _stored(space, layer, edit, fit)
    parts = ("read", "write", "shift")
    return {site: Change(*(stored[f"{site.name}/{part}"] for part in parts)) for site in sites}


def _fine_tuned(space: Workspace, edit: Edit, context: Context) -> Tensors:
    values = edit.method.values
    if "steps" not in values:
        raise InputError(
            "cct 0.2 trained this fine_tuning for a set time, so it cannot be trained again to "
            "the same model, and the store no longer has it. Run the sweep with more trials, "
            "which trains a new one."
        )
    return fine_tune(space, edit.concepts, values["pull"], values["rate"], values["steps"], context)


def edited_weights(space: Workspace, recipe: Recipe, context: Context) -> tuple[Tensors, int]:
    """The parameters that the recipe changes, and the first block that it touches."""
    if (edit := recipe.edit) is None:
        return {}, len(space.task.structure.blocks)
    values, context = edit.method.values, context.for_stage("edit", space.task.seed)
    if edit.method.name == FINE_TUNING:
        return _stored(space, recipe.layer, edit, partial(_fine_tuned, space, edit, context)), 0
    changes, weights = _changes(space, recipe.layer, edit, context), Tensors()
    generator = torch.Generator().manual_seed(context.seed)
    with torch.no_grad():
        for site, change in changes.items():
            own = change.turned(generator) if values.get("is_random") else change
            weights |= folded(space.network.model, site, own)
    return weights, min(site.block for site in changes)
