"""Cross-risk minimisation (XRM, Pezeshki et al., arXiv:2309.16748) on a layer's features.

Two linear heads each learn from half of the rows. After each step, a row takes the label that the
other head predicts for it, the likelier the surer that head is. So both settle on whatever is
easiest to learn, and neither can memorise the rows that contradict it.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cct.core.labels import Codes, unit_folds
from cct.survey.sketch import Discriminant, Matrix

LEARNING_RATES = (0.3, 1.0, 3.0)
"""These suit rows of length 1. At ten times the largest, the labels change at random."""

STEPS, MOMENTUM, WEIGHT_DECAY = 100, 0.9, 1e-4
"""The labels settle within about 50 steps of gradient descent with the usual momentum and decay."""

BIAS_INPUT = 0.1
"""The bias reads this constant, so that it learns about as fast as one principal component."""


@dataclass(frozen=True)
class Twins:
    rule: Discriminant
    """The mean of the two heads, for rows that neither learned from."""
    held_out: Matrix
    """Each row's class scores from the head that did not learn from it."""
    changed: float
    """The share of the rows that ended with another label than their own."""


def _trained(
    rows: Matrix, target: Codes, half: Codes, classes: int, rate: float, seed: int
) -> Twins:
    rng, scale = np.random.default_rng(seed), 1 / max(np.sqrt((rows**2).sum(1).mean()), 1e-12)
    inputs = np.c_[rows * scale, np.full(len(rows), BIAS_INPUT)].astype(np.float32)
    weights, velocity = np.zeros((2, 2, inputs.shape[1], classes), np.float32)
    labels, everyone, one_hot = target, np.arange(len(rows)), np.eye(classes, dtype=np.float32)
    for _ in range(STEPS):
        chances = softmax(inputs @ weights, 2)
        for head in (0, 1):
            counts = np.bincount(labels[half == head], minlength=classes)
            balance = (half == head) / counts.clip(min=1)[labels] / np.count_nonzero(counts)
            errors = (chances[head] - one_hot[labels]) * balance[:, None].astype(np.float32)
            gradient = inputs.T @ errors + WEIGHT_DECAY * weights[head]
            velocity[head] = MOMENTUM * velocity[head] + gradient
        weights -= rate * velocity
        other = chances[1 - half, everyone]
        is_flipped = rng.random(len(rows)) < (other.max(1) * classes - 1) / (classes - 1)
        labels = np.where(is_flipped, other.argmax(1), labels)
    mean = weights.mean(0).astype(np.float64)
    return Twins(
        Discriminant(mean[:-1] * scale, mean[-1] * BIAS_INPUT),
        (inputs @ weights)[1 - half, everyone].astype(np.float64),
        float((labels != target).mean()),
    )


def cross_risk_twins(rows: Matrix, target: Codes, units: Codes, classes: int, seed: int) -> Twins:
    """Train the two heads at a few learning rates, and keep the run that changed most labels."""
    half = unit_folds(units, 2, seed)
    runs = (_trained(rows, target, half, classes, rate, seed) for rate in LEARNING_RATES)
    return max(runs, key=lambda twins: twins.changed)
