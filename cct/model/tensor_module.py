"""Modules that run a model on tensors, without preprocessing, so that torch can trace them."""

import copy

import torch
from torch import Tensor, nn

from cct.core.labels import Schema
from cct.core.parameters import INPUT_LAYER
from cct.heads.predictor import Predictor, Rows
from cct.nn.flows import DenseMixing
from cct.sources.backbone import Tensors
from cct.sources.source import Source
from cct.sources.whole.network import Network
from cct.targets import target_of


def layers_read_by(predictor: Predictor, layer: str | None) -> list[str]:
    layers = [] if predictor.target.own is None else [INPUT_LAYER]
    if layer is not None and layer not in layers:
        layers.append(layer)
    return layers


def from_origin(outputs: Tensor, origin: float) -> Tensor:
    """Adds back the offset that was subtracted from a numeric target, in double precision."""
    if not origin:
        return outputs
    return outputs.double() + torch.tensor(origin, dtype=torch.double, device=outputs.device)


class NewHeadModule(nn.Module):
    def __init__(
        self, source: Source, predictor: Predictor, layer: str | None, schema: Schema
    ) -> None:
        super().__init__()
        self.source, self.predictor = source, copy.deepcopy(predictor)
        self.layer, self.schema = layer, schema
        for module in self.predictor.modules():
            if isinstance(module, DenseMixing):
                module.precompute()

    def forward(self, tensors: Tensors) -> Tensor:
        layers = self.source.traceable_layers(tensors, layers_read_by(self.predictor, self.layer))
        rows = Rows(None if self.layer is None else layers[self.layer], layers.get(INPUT_LAYER))
        if not target_of(self.schema).has_head:
            return self.predictor.representation(rows)
        return from_origin(self.predictor(rows), self.schema.origin)


class OwnHeadModule(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, tensors: Tensors) -> Tensor:
        return self.network.run(tensors, None).float()
