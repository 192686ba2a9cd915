"""The flow of "Null-sampling for Interpretable and Fair Representations" (Kehrenberg et al. 2020).

A flow f splits x into (z_b, z_u), and adversaries try to read the concept s from z_u. It minimises

    (|f(x)|²/2 - log|det f'(x)|) / width + lambda (the adversaries' success)

and gives x_u = f⁻¹(0, z_u) and x_b = f⁻¹(z_b, 0).
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from torch import Tensor

from cct.context import Context
from cct.errors import InputError
from cct.suppressors.base import check_fit_inputs, check_partitions_fit
from cct.suppressors.calibration import MOST_SIZES, SizeSearch, Step, hold_out
from cct.suppressors.cflow_model import NullSamplingFlow
from cct.suppressors.cflow_training import FlowGame, FlowSettings
from cct.suppressors.classifiers import Column
from cct.suppressors.forms import Form, FormName, PictureForm, TableForm, VectorForm, form_name
from cct.suppressors.hints import Hints
from cct.suppressors.settings import AdversarialSuppressor
from cct.suppressors.table_autoencoder import TableAutoencoder

FIRST_GUESS = 4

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


@dataclass(frozen=True, kw_only=True)
class CFlow(AdversarialSuppressor):
    """Fits once for any mask.

    >>> flow = CFlow(zb="auto").fit(features, {"colour": colour})
    >>> flow.select(["colour"], "zero")(features)     # the paper's x_u
    >>> flow.zb, flow.calibration
    """

    gated: ClassVar[bool] = True
    sized: ClassVar[bool] = True
    calibrates: ClassVar[bool] = True
    may_be_zero: ClassVar[tuple[str, ...]] = (
        *AdversarialSuppressor.may_be_zero,
        *("noise", "sink_weight"),
    )

    zb: int | Literal["auto"] = 4
    levels: int = 3
    """For pictures: how often the sides are halved."""
    depth: int | None = None
    """Couplings in each level. Tables and vectors have one level."""
    channels: int | None = None
    """Of a coupling's hidden layers."""
    components: int | None = None
    """The size of a table's code, or the most that vectors are whitened to."""
    autoencoder_epochs: int = 10
    """For tables."""
    noise: float | None = None
    """The standard deviation of what is added to the flow's input in training."""
    sink_weight: float | None = None
    """Of a head that reads each concept from its own partition, and so draws it there."""

    def _check(self, name: str, value: float | str) -> None:
        if name != "zb":
            super()._check(name, value)
        elif value != "auto" and not (isinstance(value, int) and value > 0):
            raise InputError(f"zb is {value!r}; it must be a whole number above 0, or 'auto'.")

    def fit(
        self,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor] | None = None,
        reference: Mapping[str, int] | None = None,
        context: Context | None = None,
        hints: Hints | None = None,
    ) -> NullSamplingFlow:
        context, hints = context or Context(device=features.device), hints or Hints()
        check_fit_inputs(features, concepts)
        if keep:
            check_fit_inputs(features, keep)
        settings = self._over(DEFAULTS[form_name(hints, features.shape[1])])
        features = features.detach().float().to(context.device)
        with context.seeded():
            form = self._form(features, len(concepts), hints, settings, context)
            model = self._train(form, features, concepts, keep or {}, settings, context).freeze()
            form.check_edit(model, features)
            model.fit_prototypes(features, concepts, reference or {})
        return model

    def _form(
        self,
        features: Tensor,
        partitions: int,
        hints: Hints,
        settings: FlowSettings,
        context: Context,
    ) -> Form:
        width, taken = features.shape[1], partitions * (1 if self.zb == "auto" else self.zb)
        check_partitions_fit(partitions, self.zb, taken, width)
        if hints.image_shape is not None:
            return PictureForm(list(hints.image_shape), settings.levels)
        most = max(settings.components, 2 * taken)
        if not hints.categories:
            return VectorForm.fit(features, most=most, least=taken + 1)
        table = TableForm(width, [list(block) for block in hints.categories])
        autoencoder = TableAutoencoder(table, min(most, width)).to(context.device)
        autoencoder.fit(features, self.autoencoder_epochs, settings.epoch_steps, context)
        return autoencoder

    def _train(
        self,
        form: Form,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        keep: Mapping[str, Tensor],
        settings: FlowSettings,
        context: Context,
    ) -> NullSamplingFlow:
        columns = [Column(codes, context.device) for codes in concepts.values()]
        kept = [Column(codes, context.device) for codes in keep.values()]
        everything = torch.arange(len(features), device=context.device)

        def start(zb: int, steps: list[Step], rows: Tensor, held_out: Tensor) -> FlowGame:
            model = NullSamplingFlow(
                list(concepts), zb, form, settings.depth, settings.channels, steps
            )
            return FlowGame(model, features, columns, kept, settings, rows, held_out)

        earlier = self.autoencoder_epochs if isinstance(form, TableAutoencoder) else 0
        if self.zb != "auto":
            game = start(self.zb, [], everything, everything[:0])
            for epoch in context.epochs(settings.epochs, game):
                context.end_epoch("suppressor", earlier + epoch, game.play_epoch())
            return game.model

        split = [rows.to(context.device) for rows in hold_out(concepts)]
        largest = max(1, math.prod(form.shape) // (2 * len(concepts)))
        calibration = SizeSearch(
            lambda zb: start(zb, [], *split),
            lambda zb, steps: start(zb, steps, everything, everything[:0]),
            min(FIRST_GUESS, largest),
            largest,
        )
        # The loop runs out even once the fit is done, as that is what discards its checkpoint.
        for epoch in context.epochs((MOST_SIZES + 1) * settings.epochs, calibration):
            if not calibration.finished:
                context.end_epoch("suppressor", earlier + epoch, calibration.play_epoch())
        return calibration.attempt.model
