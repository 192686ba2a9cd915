"""Recipes for tests. This needs no more than a trial does."""

from cct.core.parameters import PARAMETERS
from cct.workflows.new_head.trial.recipe import HeadRecipe

HEAD = {
    "hidden": 0,
    "learning_rate": 0.03,
    "weight_decay": 0.0,
    "class_weight": "none",
    "epochs": 9,
    "batch_size": 128,
}


def recipe(**given):
    """From the flat form in which the journal stores one."""
    flat = dict.fromkeys(PARAMETERS) | HEAD | {"suppress": (), "unlearn": (), "remedy": None}
    return HeadRecipe.from_json(
        flat | {"transfer": "source" if given.get("layer") else None} | given
    )
