"""The flow of "Null-sampling for Interpretable and Fair Representations" (Kehrenberg et al. 2020).

A flow f splits x into (z_b, z_u), and adversaries try to read the concept s from z_u. It minimises

    (|f(x)|²/2 - log|det f'(x)|) / width + lambda (the adversaries' success)

and gives x_u = f⁻¹(0, z_u) and x_b = f⁻¹(z_b, 0).
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from cct.methods.classifiers import Column
from cct.methods.null_sampling.cflow_fit import FlowSettings, FlowTrainer, NullSamplingFlow
from cct.methods.null_sampling.forms import (
    Form,
    FormName,
    PictureForm,
    TableForm,
    VectorForm,
    form_name,
)
from cct.methods.null_sampling.options import AdversarialSuppressor
from cct.methods.null_sampling.size_search import MOST_SIZES, SizeSearch, Step, hold_out
from cct.methods.null_sampling.table_autoencoder import TableAutoencoder
from cct.methods.suppressor import FitInputs, check_partitions_fit

FIRST_GUESS = 4
"""The search for a concept's latent size starts at the default, so it seldom needs many fits."""

DEFAULTS: dict[FormName, FlowSettings] = {
    "picture": FlowSettings(
        epochs=100,
        batch_size=64,
        learning_rate=3e-3,
        adversary_weight=1.0,
        depth=3,
        channels=32,
        noise=0.05,
        mean_weight=0.01,
        sink_weight=0.3,
    ),
    "table": FlowSettings(
        epochs=14,
        batch_size=256,
        learning_rate=1e-2,
        adversary_weight=0.6,
        mean_weight=0.3,
        adversary="mlp",
        adversary_hidden=16,
        adversary_input="null_samples",
        depth=2,
        channels=64,
        components=35,
        noise=0.1,
    ),
    "vector": FlowSettings(
        epochs=10,
        learning_rate=1e-2,
        adversary_weight=1.0,
        adversaries=2,
        adversary="mlp",
        depth=3,
        channels=64,
        components=48,
        mean_weight=0.15,
        noise=0.2,
        sink_weight=0.3,
    ),
}
"""The defaults for each kind of input favour short fits over the paper's long schedules."""


@dataclass(frozen=True, kw_only=True)
class CFlow(AdversarialSuppressor[NullSamplingFlow]):
    """An adversarially trained flow, one fit of which can suppress any subset of the concepts."""

    gated: ClassVar[bool] = True
    sized: ClassVar[bool] = True
    calibrates: ClassVar[bool] = True

    zb: PositiveInt | Literal["auto"] = 4
    levels: PositiveInt = 3
    """An image's sides are halved this many times."""
    depth: PositiveInt | None = None
    """The number of coupling layers in each level. Tables and vectors have one level."""
    channels: PositiveInt | None = None
    """The width of a coupling's hidden layers."""
    components: PositiveInt | None = None
    """The width of the flow's input: an autoencoder code for tables, PCA components for vectors."""
    autoencoder_epochs: PositiveInt = 10
    """A table's autoencoder trains for this many epochs before the flow does."""
    noise: NonNegativeFloat | None = None
    """The standard deviation of the noise that is added to the flow's input in training."""
    sink_weight: NonNegativeFloat | None = None
    """The weight of a loss that predicts each concept from its own latent dimensions."""
    conditioned: bool = False
    """If true, an image flow predicts the concepts first, and is conditioned on them."""

    def _fit(self, given: FitInputs) -> NullSamplingFlow:
        settings = self._with_defaults(DEFAULTS[form_name(given.hints, given.features.shape[1])])
        form = self._form(given, settings)
        model = self._train(form, given, settings).freeze()
        form.check_edit(model, given.features)
        model.fit_prototypes(given.features, given.concepts, given.reference)
        return model

    def _form(self, given: FitInputs, settings: FlowSettings) -> Form:
        features, concepts, _, _, context, hints = given
        width, taken = features.shape[1], len(concepts) * (1 if self.zb == "auto" else self.zb)
        check_partitions_fit(len(concepts), self.zb, taken, width)
        if hints.image_shape is not None:
            return PictureForm(list(hints.image_shape), settings.levels)
        most = max(settings.components, 2 * taken)
        if not hints.categories:
            return VectorForm.fit(features, most=most, least=taken + 1)
        table = TableForm(width, [list(block) for block in hints.categories])
        autoencoder = TableAutoencoder(table, min(most, width)).to(context.device)
        autoencoder.fit(features, self.autoencoder_epochs, settings.epoch_steps, context)
        return autoencoder

    def _train(self, form: Form, given: FitInputs, settings: FlowSettings) -> NullSamplingFlow:
        features, concepts, keep, _, context, _ = given
        columns = [Column(codes, context.device) for codes in concepts.values()]
        kept = [Column(codes, context.device) for codes in keep.values()]
        everything = torch.arange(len(features), device=context.device)

        def start(zb: int, steps: list[Step], rows: Tensor, held_out: Tensor) -> FlowTrainer:
            model = NullSamplingFlow(
                list(concepts),
                zb,
                form,
                settings.depth,
                settings.channels,
                steps,
                [column.values for column in columns] if self.conditioned else None,
            )
            return FlowTrainer(model, features, columns, kept, settings, rows, held_out)

        earlier = self.autoencoder_epochs if isinstance(form, TableAutoencoder) else 0
        if self.zb != "auto":
            trainer = start(self.zb, [], everything, everything[:0])
            for epoch in context.epochs(settings.epochs, trainer):
                context.end_epoch("suppressor", earlier + epoch, trainer.train_epoch())
            return trainer.model

        split = [rows.to(context.device) for rows in hold_out(concepts)]
        largest = max(1, math.prod(form.shape) // (2 * len(concepts)))
        calibration = SizeSearch(
            lambda zb: start(zb, [], *split),
            lambda zb, steps: start(zb, steps, everything, everything[:0]),
            min(FIRST_GUESS, largest),
            largest,
        )
        # Do not break out early: the checkpoint is deleted only when the iterator is exhausted.
        for epoch in context.epochs((MOST_SIZES + 1) * settings.epochs, calibration):
            if not calibration.finished:
                context.end_epoch("suppressor", earlier + epoch, calibration.train_epoch())
        return calibration.attempt.model
