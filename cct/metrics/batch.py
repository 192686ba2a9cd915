"""A cached batch: preprocessed inputs, the original model's logits, and each concept's rows."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import torch
from torch import Tensor

from cct.core.labels import MISSING
from cct.metrics.comparison import ORDINARY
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
    """Each output's numeric scores: first for this concept, then for concepts to control for.

    An ordinary input has one number instead, which is 1 if it holds a word to suppress.
    """

    def __len__(self) -> int:
        return len(self.outputs)


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Tensor]
    positions: Tensor | None
    """For a language model, the row index and token position of each scored output."""
    reference: Tensor
    """The original model's outputs, in the form in which `Output.stored` caches them."""
    marked: dict[str, Marked]

    def may_change(self, mark: str) -> Tensor:
        """Flag the ordinary texts that hold a word to suppress, among the outputs of `mark`."""
        return self.marked[mark].values.any(1) & (mark == ORDINARY)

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


def typical_outputs(batches: Iterable[Batch]) -> Tensor:
    """Collect the original model's outputs on the user's own inputs, leaving out made-up ones."""
    found = []
    for batch in batches:
        marked = batch.marked[ORDINARY]
        found.append(batch.reference[marked.outputs[marked.units != MISSING]])
    return torch.cat(found).float()
