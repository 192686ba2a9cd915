"""A model without its preprocessing, for `torch.export` and tracing."""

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


def layers_read_by(predictor: Predictor, layer: str | None) -> list[str]:
    own = [] if predictor.target.own is None else [INPUT_LAYER]
    return list(dict.fromkeys(own + ([] if layer is None else [layer])))


def from_origin(outputs: Tensor, origin: float) -> Tensor:
    """Predictions in the target's own unit. Far from zero, that takes double precision."""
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
        if self.schema.task == "none":
            return self.predictor.representation(rows)
        return from_origin(self.predictor(rows), self.schema.origin)


class OwnHeadModule(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, tensors: Tensors) -> Tensor:
        return self.network.run(tensors, None).float()
