"""Small classifiers of one concept, used as adversaries or to keep a concept predictable."""

import torch
from torch import Tensor, nn
from torch.nn.functional import selu

from cct.core.labels import MISSING
from cct.nn.stacked import StackedLinear

RESIDUAL_BLOCKS = {"resnet": 2, "mlp": 0}
"""The number of residual blocks that each value of the `adversary` option stands for."""


class Column:
    """Holds a concept's labels, renumbered from 0 without gaps, and each label's frequency."""

    def __init__(self, codes: Tensor, device: torch.device) -> None:
        codes = codes.cpu().long()
        values, counts = codes[codes != MISSING].unique(return_counts=True)
        renumbered = torch.searchsorted(values, codes.contiguous())
        self.codes = renumbered.where(codes != MISSING, MISSING).to(device)
        self.shares = (counts / counts.sum()).to(device)
        self.values = len(values)


class Ensemble(nn.Module):
    """Runs an ensemble of independent SELU classifiers in one batch.

    It maps features of shape (rows, width) to logits of shape (networks, rows, classes). Without
    residual `blocks`, each network has one hidden layer.
    """

    def __init__(
        self, width: int, values: int, *, members: int = 1, hidden: int = 64, blocks: int = 0
    ) -> None:
        super().__init__()
        self.members = members
        self.first = StackedLinear(members, width, hidden)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                *(nn.SELU(), StackedLinear(members, hidden, hidden)),
                *(nn.SELU(), StackedLinear(members, hidden, hidden)),
            )
            for _ in range(blocks)
        )
        self.last = StackedLinear(members, hidden, values)
        for member in range(members):
            self.reinitialise(member)

    def reinitialise(self, member: int) -> None:
        for layer in self.modules():
            if isinstance(layer, StackedLinear):
                layer.reinitialise(member)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x.expand(self.members, -1, -1))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(selu(hidden))


def one_hot(codes: Tensor, values: int) -> Tensor:
    """Encode labels as one-hot rows. A missing label becomes a row of zeros."""
    return (codes[:, None] == torch.arange(values, device=codes.device)).float()


def cross_entropy(logits: Tensor, codes: Tensor) -> Tensor:
    """Average the cross-entropy over an ensemble and the labelled rows, or return 0 if none."""
    known = codes != MISSING
    chosen = codes.clamp_min(0).expand(len(logits), -1)[..., None]
    losses = -logits.log_softmax(2).gather(2, chosen).squeeze(2).mean(0)
    return (losses * known).sum() / known.sum().clamp_min(1)


class Heads(nn.Module):
    """Sums the losses of one classifier per concept, which keeps those concepts predictable."""

    def __init__(self, width: int, columns: list[Column]) -> None:
        super().__init__()
        self.columns = columns
        self.heads = nn.ModuleList(Ensemble(width, column.values) for column in columns)

    def forward(self, inputs: list[Tensor], rows: Tensor) -> Tensor | float:
        return sum(
            cross_entropy(head(seen), column.codes[rows])
            for head, seen, column in zip(self.heads, inputs, self.columns, strict=True)
        )
