"""Mutual information in nats, by MINE (Belghazi et al. 2018, arXiv:1801.04062).

A statistics network T is trained to raise the Donsker-Varadhan bound

    I(Z; C) >= mean T(z, c) - log mean exp T(z, c'),    c' from another row.

The bound overfits on training rows. So five networks each train on three folds, stop early on a
fourth and are scored on the fifth, and the estimate is their median.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cct.core.labels import MISSING, TARGET, Codes, Labels, unit_folds
from cct.metrics.bootstrap import Draws, Resampler, ratio
from cct.nn.context import Context
from cct.nn.optimisers import Adam
from cct.nn.stacked import StackedLinear

NETWORKS = 5
"""One network is scored on each fold. A median of five tolerates two that train badly."""
HIDDEN = 100
"""The width of the statistics network. A wider one can give a tighter bound, but overfits."""
MOST_COMPONENTS, ROWS_FOR_A_COMPONENT = 256, 10
"""MINE reads one principal component per ten rows, up to 256. More would overfit and be slow."""
BATCH_SIZE, LEARNING_RATE = 64, 5e-3
"""Small batches and a high rate make progress in few steps. Early stopping limits the noise."""
PASSES, FEWEST_STEPS = 40, 100
"""Training lasts up to `PASSES` epochs, but tiny data sets still get `FEWEST_STEPS` steps."""
STEPS_BETWEEN_CHECKS, CHECKED_ROWS = 25, 400
"""Early stopping scores this often, on this many rows. More would slow down the training."""
CHECKS_WITHOUT_GAIN = 6
"""Training stops after this many checks without improvement. Fewer would stop on noise."""
CLIP_NORM = 5.0
"""Gradients are clipped to this norm, because the bound's exponential can make them spike."""
PARTNERS = {"training": 2, "checking": 4, "scoring": 32}
"""Each row is paired with this many negative samples. More reduce variance, and cost time."""
DRIFT_PENALTY = 0.1
"""The weight of a penalty that anchors the offset of the network's output.

MINE's lower bound ignores an added constant, so the offset could otherwise drift.
"""
FEWEST_UNITS = 4 * NETWORKS
"""With fewer than four independent samples in each fold, no estimate is given."""


class _Statistics(nn.Module):
    """The MINE network in Table 7 of the concept transfer paper, less a last ReLU that can die.

    Small initial gains start the output near zero, and keep wide features from hiding the concept.
    """

    def __init__(self, width: int, concept_width: int) -> None:
        super().__init__()
        self.of_features = StackedLinear(NETWORKS, width, HIDDEN, 0.3)
        self.of_concept = StackedLinear(NETWORKS, concept_width, HIDDEN, 1)
        self.rest = nn.Sequential(
            nn.ReLU(),
            StackedLinear(NETWORKS, HIDDEN, HIDDEN, 1),
            nn.ReLU(),
            StackedLinear(NETWORKS, HIDDEN, 1, 0.1),
        )

    def forward(self, features: Tensor, concept: Tensor, partners: int) -> Tensor:
        """Score each row with its true concept label, then with those of `partners` other rows.

        The result has the shape (networks, 1 + partners, rows).
        """
        embedded, first = self.of_concept(concept), self.of_features(features)
        shifts = range(min(partners + 1, features.shape[1]))
        if not torch.is_grad_enabled():  # Scoring has many rows, so it takes one partner at a time.
            return torch.stack([self.rest(first + embedded.roll(n, 1))[..., 0] for n in shifts], 1)
        paired = first[:, None] + torch.stack([embedded.roll(shift, 1) for shift in shifts], dim=1)
        return self.rest(paired.flatten(1, 2)).view(paired.shape[:3])


def _terms(statistics: Tensor) -> tuple[Tensor, Tensor]:
    """Return the joint and marginal terms of the Donsker-Varadhan bound, for each network."""
    others = statistics[:, 1:].flatten(1)
    return statistics[:, 0].mean(1), others.logsumexp(1) - math.log(others.shape[1])


def _train(
    features: Tensor, concept: Tensor, fold: Codes, generator: np.random.Generator, most_steps: int
) -> _Statistics:
    """Train the networks, and restore each to its best weights on its early-stopping fold."""

    def positions(pools: list[Codes], *shape: int) -> Tensor:
        passes = [np.tile(pool, (-(-math.prod(shape) // len(pool)), 1)) for pool in pools]
        drawn = [np.resize(generator.permuted(each, axis=1), shape) for each in passes]
        return torch.from_numpy(np.stack(drawn, axis=-2)).to(features.device)

    offsets = [(fold - network) % NETWORKS for network in range(NETWORKS)]
    training = [np.flatnonzero(offset > 1) for offset in offsets]
    stopping = [np.flatnonzero(offset == 1) for offset in offsets]
    steps = int(np.clip(PASSES * len(training[0]) / BATCH_SIZE, FEWEST_STEPS, most_steps))
    checked = positions(stopping, min(CHECKED_ROWS, *map(len, stopping)))
    networks = _Statistics(features.shape[1], concept.shape[1]).to(features.device)
    optimiser = Adam(networks.parameters(), LEARNING_RATE, steps=steps, clip_norm=CLIP_NORM)
    best = features.new_full((NETWORKS, 1, 1), -math.inf)
    kept, last_gain = [parameter.detach().clone() for parameter in networks.parameters()], 0
    for step, batch in enumerate(positions(training, steps, BATCH_SIZE), 1):
        joint, marginal = _terms(networks(features[batch], concept[batch], PARTNERS["training"]))
        optimiser.descend((marginal - joint + DRIFT_PENALTY * marginal.square()).sum())
        if step % STEPS_BETWEEN_CHECKS == 0 or step == steps:
            with torch.no_grad():
                joint, marginal = _terms(
                    networks(features[checked], concept[checked], PARTNERS["checking"])
                )
                bound = (joint - marginal)[:, None, None]
                better, best = bound > best, bound.fmax(best)
                kept = [
                    now.where(better, old)
                    for now, old in zip(networks.parameters(), kept, strict=True)
                ]
            last_gain = step if better.any() else last_gain
            if step - last_gain >= CHECKS_WITHOUT_GAIN * STEPS_BETWEEN_CHECKS:
                break
    with torch.no_grad():
        for parameter, value in zip(networks.parameters(), kept, strict=True):
            parameter.copy_(value)
    return networks


def mutual_information(
    features: Tensor,
    concept: Tensor,
    units: Codes,
    resampler: Resampler,
    most_steps: int,
    context: Context,
) -> Draws:
    """Estimate the mutual information of two standardised tensors of shape (rows, width).

    The result has one value for each bootstrap resample, and is NaN if there are too few rows.
    """
    if len(np.unique(units)) < FEWEST_UNITS:
        return np.full(len(resampler), np.nan)
    generator, fold = np.random.default_rng(context.seed), unit_folds(units, NETWORKS, context.seed)
    with context.seeded():
        networks = _train(features, concept, fold, generator, most_steps)
    held_out = [generator.permutation(np.flatnonzero(fold == each)) for each in range(NETWORKS)]
    # Pad the shorter folds by repeating rows. A repeated row is still counted only once.
    rows = np.stack([np.resize(each, max(map(len, held_out))) for each in held_out])
    on_device = torch.from_numpy(rows).to(features.device)
    with torch.no_grad():
        statistics = networks(features[on_device], concept[on_device], PARTNERS["scoring"])
    statistics = statistics.cpu().double()
    statistics -= statistics[:, 1:].amax((1, 2), keepdim=True)
    joint, marginal = np.zeros((2, len(units)))
    joint[rows], marginal[rows] = statistics[:, 0].numpy(), statistics[:, 1:].exp().mean(1).numpy()
    counts, joints, marginals = (
        resampler.counts(fold, (NETWORKS,), w) for w in (None, joint, marginal)
    )
    bounds = ratio(joints, counts) - np.log(ratio(marginals, counts).clip(min=1e-300))
    return np.nanmedian(bounds, axis=1).clip(min=0)


def _as_numbers(labels: Codes | np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Return a mask of the labelled rows, and their one-hot or standardised labels."""
    if labels.ndim == 1:
        known = labels != MISSING
        return known, torch.eye(int(labels.max(initial=0)) + 1)[torch.from_numpy(labels[known])]
    known = np.asarray(np.isfinite(labels).all(1))
    numbers = torch.from_numpy(labels[known])
    return known, (numbers - numbers.mean(0)) / numbers.std(0).clamp_min(1e-12)


def information_metrics(
    inputs: Tensor,
    labels: Labels,
    concepts: Sequence[str],
    resampler: Resampler,
    most_steps: int,
    context: Context,
) -> dict[str, Draws]:
    """Estimate the information that whitened `inputs` hold about the target and each concept."""
    columns = {"target_mi": labels.measurements.get(TARGET, labels.target)} | {
        f"mi/{name}": labels.measurements.get(name, labels.concepts[name]) for name in concepts
    }
    metrics, most = {}, min(MOST_COMPONENTS, 1 + len(inputs) // ROWS_FOR_A_COMPONENT)
    for name, column in columns.items():
        known, numbers = _as_numbers(column)
        features = inputs[torch.from_numpy(known).to(inputs.device), :most]
        metrics[name] = mutual_information(
            features,
            numbers.to(inputs.device),
            labels.units[known],
            resampler.of_rows(known),
            most_steps,
            context,
        )
    return metrics
