"""How strongly a model with a new head reacts to the variants of an input."""

from dataclasses import replace

from torch import Tensor

from cct.metrics.bootstrap import Draws
from cct.metrics.variants import sensitivities
from cct.pipeline.recipe import Training
from cct.pipeline.stages import Trial, train_model
from cct.pipeline.task import StoredSplit


def reactions(
    trial: Trial, outputs: Tensor, split: StoredSplit, resamples: int
) -> dict[str, Draws]:
    """The sensitivity of a model with these outputs, to each concept that has variants."""
    schema = trial.task.schema
    if schema.task == "none" or not any(each.has_variants for each in schema.concepts):
        return {}
    recipe = replace(trial.recipe.model(), edit=None, training=Training())
    plain = replace(trial, recipe=recipe, folds=(), context=replace(trial.context, on_epoch=None))
    untouched = train_model(plain).logits(plain.rows(split))
    return sensitivities(outputs, untouched, trial.labels(split), schema, resamples)
