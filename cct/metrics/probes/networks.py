"""The linear and MLP probes, trained at once for every fold and every concept."""

import numpy as np
import torch
from torch import Tensor, nn

from cct.core.labels import Codes
from cct.metrics.probes.folds import FOLDS, CrossFit
from cct.nn.context import Context
from cct.nn.optimisers import Adam
from cct.nn.stacked import StackedLinear
from cct.nn.standardiser import Standardiser, principal_axes

HIDDEN = 128
"""All concepts share the MLP probe's hidden layer. A wider one would slow down every trial."""
BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 128, 2e-2, 1e-3
"""Probes run in every trial, so they train briefly at a high rate. Decay limits overfitting."""
PASSES, STEP_RANGE = 20, (100, 1000)
"""Probes train for `PASSES` epochs, clipped to `STEP_RANGE` steps. Too few would miss leakage."""
RIDGE = 0.05
"""Whitening adds this share of the mean variance to each component's.

Less would expose fainter leaks, but also amplify more noise.
"""
ROWS_FOR_A_COMPONENT = 50
"""One principal component is fully whitened for every this many training rows.

Scaling up more of them would drown the leading ones in noise.
"""


def conditioned(features: Tensor, known: Tensor) -> Tensor:
    """Whiten `features` by a regularised PCA of the `known` rows, leading components first."""
    standardiser = Standardiser(features.shape[1]).fit(known)
    variances, axes = principal_axes(standardiser(known))
    live = max(1, int((variances > 1e-8 * variances[0]).sum()))
    variances = variances[:live].clamp_min(1e-12)
    floor = variances[min(live - 1, len(known) // ROWS_FOR_A_COMPONENT)]
    spread = (variances.clamp_min(floor) + RIDGE * variances.mean()).sqrt()
    return standardiser(features) @ (axes[:, :live] / spread)


def _training_rows(fold: Codes) -> list[Codes]:
    pools = [np.flatnonzero(fold != held_out) for held_out in range(FOLDS)]
    # If a fold leaves no training rows, use all rows. They have zero weight in its loss.
    return [pool if len(pool) else np.arange(len(fold)) for pool in pools]


def conditioned_by_fold(features: Tensor, fold: Codes) -> Tensor:
    """Whiten the features by each fold's training rows, to the shape (folds, rows, width).

    Whitening that had seen the held-out rows would make a probe systematically wrong on them.
    """
    pools = (torch.from_numpy(pool).to(features.device) for pool in _training_rows(fold))
    parts = [conditioned(features, features[pool]).T for pool in pools]
    return nn.utils.rnn.pad_sequence(parts).permute(1, 2, 0).contiguous()


class _Probes(nn.Module):
    """Holds a linear and an MLP probe for every fold and concept.

    `sizes` has each concept's number of values, in ascending order. Concepts of equal size form a
    block, so forty of them take no more torch calls than one.
    """

    def __init__(self, width: int, sizes: Codes) -> None:
        super().__init__()
        self.sizes, self.counts = (x.tolist() for x in np.unique(sizes, return_counts=True))
        self.outputs = [size * count for size, count in zip(self.sizes, self.counts, strict=True)]
        self.mlp = nn.Sequential(
            StackedLinear(FOLDS, width, HIDDEN),
            nn.ReLU(),
            StackedLinear(FOLDS, HIDDEN, sum(self.outputs), 0),
        )
        self.linear = StackedLinear(FOLDS, width, sum(self.outputs), 0)

    def forward(self, rows: Tensor) -> list[Tensor]:
        """Map features of shape (folds, rows, width) to one tensor of logits for each concept size.

        Each has the shape (probes, folds, concepts, concept values, rows).
        """
        logits = torch.stack([self.linear(rows), self.mlp(rows)]).transpose(2, 3)
        blocks = zip(logits.split(self.outputs, 2), self.sizes, strict=True)
        return [block.unflatten(2, (-1, size)) for block, size in blocks]

    def loss(self, rows: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
        """Return the cross-entropy, for labels and weights of shape (folds, rows, concepts)."""
        truths = truth.transpose(1, 2)[None, :, :, None].expand(2, -1, -1, -1, -1)
        blocks = zip(self(rows), truths.split(self.counts, 2), strict=True)
        log_likelihood = torch.cat([x.log_softmax(3).gather(3, right) for x, right in blocks], 2)
        return (log_likelihood.squeeze(3) * weight.transpose(1, 2)).sum() / -BATCH_SIZE


def _training_batches(fold: Codes, seed: int) -> Tensor:
    """Sample each fold's training row indices, of shape (steps, folds, batch)."""
    pools = _training_rows(fold)
    steps = int(np.clip(PASSES * len(pools[0]) / BATCH_SIZE, *STEP_RANGE))
    generator = np.random.default_rng(seed)
    return torch.from_numpy(
        np.stack([generator.choice(pool, (steps, BATCH_SIZE)) for pool in pools], axis=1)
    )


def linear_and_mlp_guesses(inputs: Tensor, fit: CrossFit, context: Context) -> Codes:
    """Predict out of fold from whitened `inputs`. The shape is (probes, concepts, rows)."""
    device = context.device
    if fit.within is not None:
        classes = nn.functional.one_hot(torch.from_numpy(fit.within).to(device))
        inputs = torch.cat([inputs, classes.to(inputs.dtype).expand(FOLDS, -1, -1)], dim=2)
    sizes = fit.codes.max(1).clip(min=0) + 1
    order = np.argsort(sizes, kind="stable")
    weight = torch.from_numpy(fit.weights[:, order]).transpose(1, 2).contiguous().to(device)
    truth = torch.from_numpy(fit.codes[order].T.copy()).clamp_min(0).to(device)
    batches = _training_batches(fit.fold, context.seed).to(device)
    folds = torch.arange(FOLDS, device=device)[:, None]

    with context.seeded():
        probes = _Probes(inputs.shape[2], sizes[order]).to(device)
        optimiser = Adam(
            probes.parameters(), LEARNING_RATE, steps=len(batches), weight_decay=WEIGHT_DECAY
        )
        for batch in batches:
            optimiser.descend(probes.loss(inputs[folds, batch], truth[batch], weight[folds, batch]))
    with torch.no_grad():
        blocks = probes(inputs)
    guesses = torch.cat([logits.max(3).indices for logits in blocks], dim=2).cpu().numpy()
    held_out = np.take_along_axis(guesses, fit.fold[None, None, None], axis=1)[:, 0]
    return held_out[:, np.argsort(order)]
