"""A cached batch: preprocessed inputs, the original model's logits, and each concept's rows."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from cct.sources.backbone import Tensors
from cct.storage.store import Artifact


@dataclass(frozen=True)
class Marked:
    """The model outputs in a batch that belong to one concept. Each field has an entry for each."""

    outputs: Tensor
    groups: Tensor
    """Each output's group. Outputs are compared within groups, with an unchanged input first."""
    units: Tensor
    """The unit that the bootstrap resamples: an ordinary row, or a word."""
    labels: Tensor
    """The true class or token of each output, or `MISSING` if it is unknown."""
    values: Tensor
    """Each output's numeric scores: first for this concept, then for concepts to control for."""

    def __len__(self) -> int:
        return len(self.outputs)


@dataclass(frozen=True)
class Batch:
    inputs: Tensors
    positions: Tensor | None
    """For a language model, the row index and token position of each scored output."""
    reference: Tensor
    """The original model's outputs, in the form in which `Output.stored` caches them."""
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
