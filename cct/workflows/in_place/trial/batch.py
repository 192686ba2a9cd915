"""A batch as the store keeps it: preprocessed inputs, the original's logits, and their meaning."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from cct.sources.backbone import Tensors
from cct.storage.store import Artifact


@dataclass(frozen=True)
class Marked:
    """The outputs of a batch that belong to one concept. Each field has one entry an output."""

    outputs: Tensor
    groups: Tensor
    """Outputs in one group are compared with each other. An unchanged input comes first."""
    units: Tensor
    """The unit that the bootstrap resamples: an ordinary row, or a word."""
    labels: Tensor
    """The right class or token, or `MISSING`."""
    values: Tensor
    """Each output's scores: first the concept's own, and then those to hold constant."""

    def __len__(self) -> int:
        return len(self.outputs)


@dataclass(frozen=True)
class Batch:
    inputs: Tensors
    positions: Tensor | None
    """For a language model, the (row, token) of each output."""
    reference: Tensor
    """The original model's outputs, as `Output.stored` gives them."""
    marked: dict[str, Marked]

    def rows_of(self, outputs: Tensor) -> Tensor:
        return outputs if self.positions is None else self.positions[outputs, 0]

    def packed(self) -> Artifact:
        tensors = {f"inputs/{name}": each for name, each in self.inputs.items()}
        for place, marked in enumerate(self.marked.values()):
            tensors |= {f"{place}/{name}": each.clone() for name, each in vars(marked).items()}
        tensors |= {} if self.positions is None else {"positions": self.positions}
        return Artifact(tensors | {"reference": self.reference}, {"marked": list(self.marked)})

    @classmethod
    def unpacked(cls, artifact: Artifact, device: torch.device) -> "Batch":
        tensors = {name: each.to(device) for name, each in artifact.tensors.items()}
        inputs = {n.removeprefix("inputs/"): t for n, t in tensors.items() if "inputs/" in n}
        marked = {
            name: Marked(*(tensors[f"{place}/{each.name}"] for each in fields(Marked)))
            for place, name in enumerate(artifact.notes["marked"])
        }
        return cls(inputs, tensors.get("positions"), tensors["reference"], marked)
