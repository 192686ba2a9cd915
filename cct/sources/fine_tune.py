"""Trains the feature extractor before a sweep, as a classifier or as an autoencoder."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.core.labels import MISSING, Codes
from cct.data.modalities.modality import Inputs, take
from cct.nn.context import Context
from cct.nn.convolutions import start_from_batch
from cct.nn.optimisers import Adam, mean_loss
from cct.sources.six_layer import ActNormAutoencoder
from cct.sources.source import Source
from cct.storage.storable import pack, unpack

STARTING_ROWS = 128
"""The size of the batch that initialises ActNorm layers. A smaller one gives noisier statistics."""


@dataclass(frozen=True, kw_only=True)
class SourceTraining:
    layer: str
    """The layer that the classifier reads."""
    epochs: int
    batch_size: int
    learning_rate: float


def labels_loss(logits: Tensor, codes: Tensor, sizes: list[int]) -> Tensor:
    """Sum the cross-entropies of several classification tasks, ignoring missing labels.

    `codes` has one column of class indices for each task, and `sizes` gives their class counts.
    """
    losses = [
        nn.functional.cross_entropy(part, column, ignore_index=MISSING, reduction="sum")
        for part, column in zip(logits.split(sizes, 1), codes.T, strict=True)
    ]
    return torch.stack(losses).sum() / len(logits)


def _objective(
    source: Source, inputs: Inputs, labels: Mapping[str, Codes], layer: str, device: torch.device
) -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
    """Return the classification head, and a function from row indices to the training loss."""
    if isinstance(source.backbone, ActNormAutoencoder):
        autoencoder = source.backbone

        def reconstruction(rows: Tensor) -> Tensor:
            items = source.encoder.read(take(inputs, rows.numpy()))
            return autoencoder.loss(items, source.encoder(items).to(device))

        return nn.Identity(), reconstruction

    def features(rows: Tensor) -> Tensor:
        return source(take(inputs, rows.numpy()), [layer])[layer]

    codes = torch.stack([torch.from_numpy(column) for column in labels.values()], dim=1)
    sizes = (codes.amax(0) + 1).tolist()
    head = nn.Linear(features(torch.arange(2)).shape[1], sum(sizes)).to(device)
    return head, lambda rows: labels_loss(head(features(rows)), codes[rows].to(device), sizes)


def train_source(
    untrained: Source,
    inputs: Inputs,
    labels: Mapping[str, Codes],
    training: SourceTraining,
    context: Context,
) -> Source:
    """Train a copy of the feature extractor, and return it frozen."""
    with context.seeded():
        source = unpack(pack(untrained), Source).to(context.device)
        head, loss = _objective(source, inputs, labels, training.layer, context.device)
        first = torch.randperm(len(inputs))[:STARTING_ROWS]
        start_from_batch(source, lambda: loss(first))
        parts = nn.ModuleList([source, head]).requires_grad_().train()
        # Layers after the one that the classifier reads get no gradient, so they are left out.
        every = list(parts.parameters())
        gradients = torch.autograd.grad(
            loss(first[: training.batch_size]), every, allow_unused=True
        )
        used = [p for p, gradient in zip(every, gradients, strict=True) if gradient is not None]
        # Batches have nearly equal sizes, because batch norm fails on a last batch of one row.
        batches = min(math.ceil(len(inputs) / training.batch_size), len(inputs) // 2)
        optimiser = Adam(used, training.learning_rate, steps=training.epochs * batches)
        for epoch in context.epochs(training.epochs, parts, optimiser):
            shuffled = torch.randperm(len(inputs)).tensor_split(batches)
            figures = {"loss": mean_loss(optimiser.descend(loss(rows)) for rows in shuffled)}
            context.end_epoch("source", epoch, figures)
    return source.freeze()
