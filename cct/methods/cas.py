"""Concept activation suppression: the neuron-selection baseline of the concept transfer paper.

A logistic regression predicts each concept. The edit sets the `zb` neurons with the largest
coefficients to a constant. Nothing is disentangled.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from cct.core.labels import MISSING
from cct.methods.suppressor import BuiltInSuppressor, Factorisation, FitInputs, check_partitions_fit
from cct.nn.optimisers import Adam
from cct.nn.standardiser import Standardiser, spaced_sample

LEARNING_RATE = 0.05
"""The regression is convex and full-batch, so a high rate converges in the default 300 steps."""
MOST_ROWS = 10_000
"""The regression reads at most this many rows, since it only has to rank the neurons.

The cap saves time, because every step reads all of the rows.
"""


class NeuronSelection(Factorisation, kind="cas"):
    order: Tensor
    """A permutation of the neurons that puts those chosen for each concept first."""

    def __init__(self, concepts: list[str], zb: int, width: int) -> None:
        super().__init__(concepts, zb)
        self.register_buffer("order", torch.arange(width))

    def encode(self, features: Tensor) -> Tensor:
        return features[:, self.order]

    def decode(self, factors: Tensor) -> Tensor:
        return factors[:, self.order.argsort()]


def coefficients(standardised: Tensor, codes: Tensor, penalty: float, steps: int) -> Tensor:
    """Fit an L2-penalised logistic regression. Its weights have the shape (features, classes)."""
    values, codes = codes.unique(return_inverse=True)
    weight = standardised.new_zeros(standardised.shape[1], len(values), requires_grad=True)
    bias = standardised.new_zeros(len(values), requires_grad=True)
    optimiser = Adam([weight, bias], LEARNING_RATE, steps=steps)
    for _ in range(steps):
        loss = torch.nn.functional.cross_entropy(standardised @ weight + bias, codes)
        optimiser.descend(loss + penalty / 2 * weight.square().sum())
    # Softmax ignores a shift common to all classes, and Adam is slow to decay it, so remove it.
    return (weight - weight.mean(1, keepdim=True)).detach()


def take_turns(importances: Tensor, count: int) -> list[int]:
    """Let the concepts take turns to pick their most important free neuron, `count` times each.

    Return all neuron indices: the first concept's, then the second's, and the unpicked ones last.
    """
    wishes = [iter(ranking) for ranking in importances.argsort(1, descending=True).tolist()]
    owner: dict[int, int] = {}
    for _ in range(count):
        for concept, ranking in enumerate(wishes):
            owner[next(neuron for neuron in ranking if neuron not in owner)] = concept
    return sorted(range(importances.shape[1]), key=lambda neuron: owner.get(neuron, len(wishes)))


@dataclass(frozen=True, kw_only=True)
class CAS(BuiltInSuppressor[NeuronSelection]):
    gated: ClassVar[bool] = True
    sized: ClassVar[bool] = True

    zb: PositiveInt = 4
    steps: PositiveInt = 300
    penalty: PositiveFloat = 0.01

    def _fit(self, given: FitInputs) -> NeuronSelection:
        """Choose each concept's neurons. As published, labels to preserve protect no neuron."""
        features, concepts, _, reference, context, _ = given
        check_partitions_fit(len(concepts), self.zb, len(concepts) * self.zb, features.shape[1])
        standardiser = Standardiser(features.shape[1]).fit(features)
        module = NeuronSelection(list(concepts), self.zb, features.shape[1]).to(context.device)
        importances = []
        for codes in concepts.values():
            rows = spaced_sample((codes != MISSING).nonzero().squeeze(1), MOST_ROWS)
            labelled = standardiser(features[rows]), codes[rows].to(context.device)
            importances.append(coefficients(*labelled, self.penalty, self.steps).norm(dim=1))
        module.order.copy_(torch.tensor(take_turns(torch.stack(importances), self.zb)))
        module.fit_prototypes(features, concepts, reference)
        return module
