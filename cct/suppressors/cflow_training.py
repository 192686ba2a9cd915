"""One fit of `cflow`, at one size of z_b."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.scaling import spaced_sample
from cct.suppressors.adversaries import Adversaries, Game, Move
from cct.suppressors.calibration import PROBE_ROWS, leakage
from cct.suppressors.cflow_model import NullSamplingFlow
from cct.suppressors.classifiers import Column, Heads
from cct.suppressors.forms import PictureForm
from cct.suppressors.iin import starting_rotation
from cct.suppressors.settings import Settings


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
        zb, width = model.zb, math.prod(model.form.shape)
        self.partitions = [slice(k * zb, (k + 1) * zb) for k in range(len(columns))]
        self.sinks = Heads(zb, columns if settings.sink_weight else [])
        self.keepers = Heads(width - len(columns) * zb, kept)
        self.reads_code = settings.adversary_input == "encodings"
        self.view_width = width - zb if self.reads_code else features.shape[1]

    def noisy_inputs(self, rows: Tensor) -> Tensor:
        inputs = self.model.form(self.features[rows])
        return inputs + self.settings.noise * torch.randn_like(inputs)

    def forward(self, rows: Tensor) -> Move:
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
            # All but a concept's own partition, which is what any edit of it may leave in place.
            pieces = [
                (factors[:, : each.start], factors[:, each.stop :]) for each in self.partitions
            ]
            return Move(loss, [torch.cat(pair, dim=1) for pair in pieces])
        masks = torch.eye(len(self.partitions), device=factors.device)
        return Move(loss, [model.decode(model.replace(factors, mask, "zero")) for mask in masks])


class FlowGame(Game):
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
        if not isinstance(model.form, PictureForm):
            inputs = model.form.in_chunks(model.form, features[rows])
            codes = [column.codes[rows] for column in columns]
            model.flow.start_as(starting_rotation(inputs, codes, model.zb))
        model.flow.initialise(objective.noisy_inputs(spaced_sample(rows, model.form.rows_at_once)))
        adversaries = Adversaries(objective.view_width, columns, settings).to(features.device)
        super().__init__(objective, adversaries, rows)

    def leakage(self) -> float:
        """That of the concept that leaks most.

        x_u holds just what z_u holds, but a probe finds far more of it there: the inverse flow
        turns faint traces back into a concept's usual, large differences.
        """
        trained = spaced_sample(self._rows, PROBE_ROWS)
        features = self._objective.features[torch.cat([trained, self._held_out])]
        leakages = []
        for name, column in zip(self.model.concepts, self._columns, strict=True):
            with torch.no_grad():
                edited = self.model.edit(features, [name], "zero")
            leakages.append(leakage(edited, column, trained, self._held_out))
        return torch.tensor(leakages).max().item()  # Unlike Python's, this max keeps a NaN.
