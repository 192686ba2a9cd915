"""The model and training loss of `cflow`, for a fixed number of latent dimensions per concept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.methods.classifiers import Column, Heads
from cct.methods.iin.flow import starting_rotation
from cct.methods.null_sampling.adversaries import AdversarialTrainer, Adversaries, ForwardPass
from cct.methods.null_sampling.conditioned import ConditionedGlow
from cct.methods.null_sampling.forms import Form, PictureForm
from cct.methods.null_sampling.options import Settings
from cct.methods.null_sampling.size_search import PROBE_ROWS, Step, leakage
from cct.methods.suppressor import Factorisation, check_concept_names
from cct.nn.devices import noise_like
from cct.nn.flows import Chain
from cct.nn.glow import dense_glow, glow
from cct.nn.standardiser import spaced_sample

DIMMEST = 0.1
"""Training noise is scaled by an image's brightness, but never by less than this factor."""


class NullSamplingFlow(Factorisation, kind="cflow"):
    def __init__(
        self,
        concepts: list[str],
        zb: int,
        form: Form,
        depth: int,
        channels: int,
        calibration: list[Step],
        values: list[int] | None = None,
    ) -> None:
        """Build the flow. For images, passing `values` conditions it on the predicted concepts.

        `values` holds each concept's number of classes.
        """
        super().__init__(concepts, zb)
        self.form = form
        self.calibration = calibration
        """The record of the search for `zb`, the latent size per concept. Empty if it was given."""
        self.flow: Chain | ConditionedGlow
        self.width = math.prod(form.shape)
        if isinstance(form, PictureForm) and values:
            self.flow = ConditionedGlow(form.shape, values, zb, form.halvings, depth, channels)
            self.width += self.flow.condition_width
        elif isinstance(form, PictureForm):
            self.flow = glow(form.shape, form.halvings, depth, channels)
        else:
            self.flow = dense_glow(form.shape[0], depth, channels)

    def encode(self, features: Tensor) -> Tensor:
        return self.form.in_chunks(lambda rows: self.flow(self.form(rows))[0], features)

    def decode(self, factors: Tensor) -> Tensor:
        return self.form.in_chunks(lambda rows: self.form.restore(self.flow.inverse(rows)), factors)

    def null_samples(self, features: Tensor, suppress: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the input without the concepts (x_u), and with nothing but them (x_b)."""
        check_concept_names(suppress, self.concepts)
        factors = self.encode(features)
        gates = features.new_tensor([name in suppress for name in self.concepts])
        invariant = self.replace(factors, gates, "zero")
        return self.decode(invariant), self.decode(factors - invariant)


@dataclass(frozen=True, kw_only=True)
class FlowSettings(Settings):
    levels: int = 3
    depth: int
    channels: int
    components: int = 64
    noise: float
    sink_weight: float = 0.0


class _Objective(nn.Module):
    def __init__(
        self,
        model: NullSamplingFlow,
        features: Tensor,
        columns: list[Column],
        kept: list[Column],
        settings: FlowSettings,
    ) -> None:
        super().__init__()
        self.model = model
        self.features = features
        self.settings = settings
        zb, width = model.zb, model.width
        self.partitions = [slice(k * zb, (k + 1) * zb) for k in range(len(columns))]
        self.sinks = Heads(zb, columns if settings.sink_weight else [])
        self.keepers = Heads(width - len(columns) * zb, kept)
        self.reads_code = settings.adversary_input == "encodings"
        self.adversary_width = width - zb if self.reads_code else features.shape[1]

    def noisy_inputs(self, rows: Tensor) -> Tensor:
        inputs = self.model.form(self.features[rows])
        noise = self.settings.noise * noise_like(inputs)
        if isinstance(self.model.flow, ConditionedGlow):
            # Scale the noise by brightness. The flow brightens dark colours, and would amplify a
            # fixed noise level with them, which would reveal the original colour.
            brightness = inputs.norm(dim=1, keepdim=True).amax((2, 3), keepdim=True)
            noise = noise * brightness.clamp_min(DIMMEST)
        return inputs + noise

    def forward(self, rows: Tensor) -> ForwardPass:
        model, settings = self.model, self.settings
        factors, log_det = model.flow(self.noisy_inputs(rows))
        loss = (0.5 * factors.square().sum() - log_det.sum()) / factors.numel()
        if settings.sink_weight:
            held = [factors[:, each] for each in self.partitions]
            loss = loss + settings.sink_weight * self.sinks(held, rows)
        residual = factors[:, self.partitions[-1].stop :]
        kept = self.keepers([residual] * len(self.keepers.columns), rows)
        loss = loss + settings.keep_weight * settings.adversary_weight * kept
        if self.reads_code:
            # A concept's adversaries read every latent dimension but that concept's own, since an
            # edit that suppresses only this concept keeps all the others.
            pieces = [
                (factors[:, : each.start], factors[:, each.stop :]) for each in self.partitions
            ]
            return ForwardPass(loss, [torch.cat(pair, dim=1) for pair in pieces])
        masks = torch.eye(len(self.partitions), device=factors.device)
        return ForwardPass(
            loss, [model.decode(model.replace(factors, mask, "zero")) for mask in masks]
        )


class FlowTrainer(AdversarialTrainer):
    """Trains on `rows`, and measures leakage on `held_out`."""

    def __init__(
        self,
        model: NullSamplingFlow,
        features: Tensor,
        columns: list[Column],
        kept: list[Column],
        settings: FlowSettings,
        rows: Tensor,
        held_out: Tensor,
    ) -> None:
        objective = _Objective(model, features, columns, kept, settings).to(features.device)
        self.model, self._objective = model, objective
        self._columns, self._held_out = columns, held_out
        if isinstance(model.flow, ConditionedGlow):
            model.flow.train_reader(objective.noisy_inputs, rows, columns)
        elif not isinstance(model.form, PictureForm):
            inputs = model.form.in_chunks(model.form, features[rows])
            codes = [column.codes[rows] for column in columns]
            model.flow.start_as(starting_rotation(inputs, codes, model.zb))
        model.flow.initialise(objective.noisy_inputs(spaced_sample(rows, model.form.rows_at_once)))
        adversaries = Adversaries(objective.adversary_width, columns, settings).to(features.device)
        super().__init__(objective, adversaries, rows)

    def leakage(self) -> float:
        """Return the highest leakage of any concept, probed on the decoded, edited features.

        They hold the same information as the latent code, but a probe finds far more in them:
        the inverse flow amplifies faint traces of a concept.
        """
        trained = spaced_sample(self._rows, PROBE_ROWS)
        features = self._objective.features[torch.cat([trained, self._held_out])]
        leakages = []
        for name, column in zip(self.model.concepts, self._columns, strict=True):
            with torch.no_grad():
                edited = self.model.edit(features, [name], "zero")
            leakages.append(leakage(edited, column, trained, self._held_out))
        return torch.tensor(leakages).max().item()  # Unlike Python's, this max keeps a NaN.
