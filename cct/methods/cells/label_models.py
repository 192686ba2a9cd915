"""Cross-fitted networks that predict several labels' probabilities from features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cct.methods.classifiers import Column, one_hot
from cct.nn.context import Context
from cct.nn.optimisers import Adam, in_chunks, mean_loss
from cct.nn.stacked import StackedLinear
from cct.nn.standardiser import Standardiser, spaced_sample

FOLDS = 4
"""The number of cross-fitting folds, with one network each. Changing it breaks saved models."""
BATCH_SIZE = 256
"""Larger batches give less noisy probabilities, at more cost for each step."""
STEPS_IN_EPOCH = 50
"""The loss is reported, and a checkpoint may be saved, after this many steps."""
RAMPS = 16
"""A numeric column also gets a piecewise-linear encoding, with up to this many intervals.

Each interval gives one input (a "ramp") that rises linearly across it. More intervals fit finer
detail, but also noise.
"""
MOST_RAMPED = 32
"""With more numeric columns than this, as in embeddings, none gets a piecewise-linear encoding.

The encoding would add too many inputs.
"""
QUANTILE_ROWS = 10_000
"""The piecewise-linear encoding's quantiles come from this many rows: hundreds per interval."""


def ramps_of(features: Tensor) -> tuple[Tensor, Tensor]:
    """Split numeric columns into intervals. Return each interval's column, and its two ends."""
    sample = spaced_sample(features.cpu(), QUANTILE_ROWS)
    is_number = ((sample > sample.amin(0)) & (sample < sample.amax(0))).any(0)
    if is_number.sum() > MOST_RAMPED:
        return torch.zeros(0, dtype=torch.long), torch.zeros(2, 0)
    columns: list[int] = []
    ends = [torch.zeros(2, 0)]
    for column in is_number.nonzero()[:, 0].tolist():
        values = sample[:, column]
        # Leave out the mode, which may fill most rows, as 0 does in a column of capital gains.
        others = values[values != values.mode().values]
        knots = torch.cat([others.quantile(torch.linspace(0, 1, RAMPS)), values.amin()[None]])
        knots = knots.unique()
        columns += [column] * (len(knots) - 1)
        ends.append(torch.stack([knots[:-1], knots[1:]]))
    return torch.tensor(columns, dtype=torch.long), torch.cat(ends, dim=1)


class LabelModels(nn.Module):
    """Predicts each label's probabilities by averaging small networks, one per held-out fold."""

    ramped: Tensor
    ends: Tensor

    def __init__(self, width: int, ramps: int, hidden: int, values: Sequence[int]) -> None:
        super().__init__()
        self.standardiser = Standardiser(width)
        self.register_buffer("ramped", torch.zeros(ramps, dtype=torch.long))
        self.register_buffer("ends", torch.zeros(2, ramps))
        self.networks = nn.ModuleList(
            nn.Sequential(
                StackedLinear(FOLDS, width + ramps, hidden),
                nn.ReLU(),
                StackedLinear(FOLDS, hidden, count, gain=0),
            )
            for count in values
        )

    def inputs(self, features: Tensor) -> Tensor:
        start, end = self.ends
        ramps = ((features[:, self.ramped] - start) / (end - start)).clamp(0, 1)
        # The piecewise-linear inputs are scaled to [-2, 2], about a standardised column's range.
        return torch.cat([self.standardiser(features), 4 * ramps - 2], dim=1)

    def by_fold(self, features: Tensor) -> Tensor:
        """Return each fold's probabilities, of shape (rows, folds, classes of all labels)."""
        inputs = self.inputs(features).expand(FOLDS, -1, -1)
        return torch.cat([each(inputs).softmax(2) for each in self.networks], dim=2).transpose(0, 1)

    def forward(self, features: Tensor) -> Tensor:
        return self.by_fold(features).mean(1)

    def fit(
        self,
        features: Tensor,
        columns: Sequence[Column],
        steps: int,
        learning_rate: float,
        weight_decay: float,
        context: Context,
    ) -> Tensor:
        """Train the networks, and return each row's out-of-fold probabilities."""
        device, rows = features.device, len(features)
        self.standardiser.fit(features)
        inputs, fold = self.inputs(features), torch.randperm(rows) % FOLDS
        pools = torch.stack([(fold == each).byte().argsort(stable=True) for each in range(FOLDS)])
        pool_sizes = rows - fold.bincount(minlength=FOLDS)[:, None]
        truths = [one_hot(column.codes, column.values) for column in columns]
        optimiser = Adam(self.parameters(), learning_rate, steps=steps, weight_decay=weight_decay)

        def step() -> Tensor:
            batch = pools.gather(1, (torch.rand(FOLDS, BATCH_SIZE) * pool_sizes).long()).to(device)
            seen = inputs[batch]
            losses = [
                -(network(seen).log_softmax(2) * truth[batch]).mean(1).sum() / truth.sum() * rows
                for network, truth in zip(self.networks, truths, strict=True)
            ]
            return optimiser.descend(torch.stack(losses).sum())

        for epoch in context.epochs(math.ceil(steps / STEPS_IN_EPOCH), self, optimiser):
            count = min(STEPS_IN_EPOCH, steps - (epoch - 1) * STEPS_IN_EPOCH)
            context.end_epoch(
                "suppressor", epoch, {"loss": mean_loss(step() for _ in range(count))}
            )
        by_fold = in_chunks(lambda chunk: self.by_fold(features[chunk]), rows)
        return by_fold[torch.arange(rows, device=device), fold.to(device)]
