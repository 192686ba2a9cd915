"""How much a model's outputs change between versions of an input that differ in one concept."""

from dataclasses import replace

from torch import Tensor

from cct.metrics.variant_groups import Reaction
from cct.outputs.classes import log_odds
from cct.workflows.new_head.target_kinds import target_kind
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.recipe import Training
from cct.workflows.new_head.trial.stages import train_model
from cct.workflows.new_head.trial.task import StoredSplit


def reaction_of(trial: Trial, outputs: Tensor, split: StoredSplit) -> Reaction | None:
    """Return a model's log-odds beside those of the same head trained without the edit.

    Return None unless there is a target, and inputs come in versions that differ in one concept.
    """
    schema = trial.task.schema
    has_variants = any(each.has_variants for each in schema.concepts)
    if not (has_variants and target_kind(schema).is_predicted):
        return None
    recipe = replace(trial.recipe.model(), edit=None, training=Training())
    plain = replace(trial, recipe=recipe, folds=(), context=replace(trial.context, on_epoch=None))
    untouched = train_model(plain).logits(plain.rows(split))
    return Reaction(*(log_odds(each).cpu().double().numpy() for each in (untouched, outputs)))
