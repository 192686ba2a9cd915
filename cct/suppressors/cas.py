"""Concept activation suppression: the neuron-selection baseline of the concept transfer paper.

A logistic regression reads each concept. Its `zb` neurons with the largest coefficients are that
concept's partition, and an edit sets them to a prototype. Nothing is disentangled.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cct.context import Context
from cct.labels import MISSING
from cct.optimising import Adam
from cct.scaling import Standardiser, spaced_sample
from cct.suppressors.base import (
    Factorisation,
    Suppressor,
    check_above_zero,
    check_fit_inputs,
    check_partitions_fit,
)

LEARNING_RATE = 0.05
MOST_ROWS = 10_000


class NeuronSelection(Factorisation, kind="cas"):
    order: Tensor
    """The neurons, with each concept's first."""

    def __init__(self, concepts: list[str], zb: int, width: int) -> None:
        super().__init__(concepts, zb)
        self.register_buffer("order", torch.arange(width))

    def encode(self, features: Tensor) -> Tensor:
        return features[:, self.order]

    def decode(self, factors: Tensor) -> Tensor:
        return factors[:, self.order.argsort()]


def coefficients(standardised: Tensor, codes: Tensor, penalty: float, steps: int) -> Tensor:
    """Of a multinomial logistic regression with an L2 penalty, as (width, values)."""
    values, codes = codes.unique(return_inverse=True)
    weight = standardised.new_zeros(standardised.shape[1], len(values), requires_grad=True)
    bias = standardised.new_zeros(len(values), requires_grad=True)
    optimiser = Adam([weight, bias], LEARNING_RATE, steps=steps)
    for _ in range(steps):
        loss = torch.nn.functional.cross_entropy(standardised @ weight + bias, codes)
        optimiser.descend(loss + penalty / 2 * weight.square().sum())
    # The likelihood ignores what all values share, and Adam is slow to shrink it to its zero.
    return (weight - weight.mean(1, keepdim=True)).detach()


def take_turns(importances: Tensor, count: int) -> list[int]:
    """`count` neurons for each row in turn, and then the others. No neuron serves two concepts."""
    wishes = [iter(ranking) for ranking in importances.argsort(1, descending=True).tolist()]
    owner: dict[int, int] = {}
    for _ in range(count):
        for concept, ranking in enumerate(wishes):
            owner[next(neuron for neuron in ranking if neuron not in owner)] = concept
    return sorted(range(importances.shape[1]), key=lambda neuron: owner.get(neuron, len(wishes)))


@dataclass(frozen=True, kw_only=True)
class CAS(Suppressor):
    gated: ClassVar[bool] = True
    sized: ClassVar[bool] = True

    zb: int = 4
    steps: int = 300
    penalty: float = 0.01

    def __post_init__(self) -> None:
        check_above_zero(self, "zb", "steps", "penalty")

    def fit(
        self,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor] | None = None,
        reference: Mapping[str, int] | None = None,
        context: Context | None = None,
    ) -> NeuronSelection:
        """`keep` is passed over: as published, nothing protects a neuron that two concepts use."""
        context = context or Context(device=features.device)
        check_fit_inputs(features, concepts)
        features = features.detach().float().to(context.device)
        check_partitions_fit(len(concepts), self.zb, len(concepts) * self.zb, features.shape[1])
        standardiser = Standardiser(features.shape[1]).fit(features)
        module = NeuronSelection(list(concepts), self.zb, features.shape[1]).to(context.device)
        with context.seeded():
            importances = []
            for codes in concepts.values():
                rows = spaced_sample((codes != MISSING).nonzero().squeeze(1), MOST_ROWS)
                labelled = standardiser(features[rows]), codes[rows].to(context.device)
                importances.append(coefficients(*labelled, self.penalty, self.steps).norm(dim=1))
            module.order.copy_(torch.tensor(take_turns(torch.stack(importances), self.zb)))
            module.fit_prototypes(features, concepts, reference or {})
        return module.freeze()
