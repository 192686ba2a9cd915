"""Concept search with Gumbel-softmax gates: Algorithms 1 and 3 of the concept transfer paper.

The head trains under a binary mask, which at first suppresses every concept. Every few epochs
the head is frozen while the gates train, and the next mask is sampled from the gates.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from cct.heads.head import Examples, HeadSetup
from cct.heads.lazy_features import COPIED_NUMBERS, LazyFeatures
from cct.heads.mlp import HeadTrainer
from cct.methods.suppressor import Factorisation
from cct.nn.context import Context
from cct.nn.optimisers import Adam, in_chunks, shuffled_batches

INITIAL_LOGIT_SCALE = 0.01
"""Gate logits start this close to zero, so that every mask is about equally likely."""


@dataclass(frozen=True, kw_only=True)
class GateSettings:
    learning_rate: float
    temperature: float


@dataclass(frozen=True)
class GateOutcome:
    suppress: list[str]
    probabilities: dict[str, float]
    """The final probability of suppressing each searched concept."""
    rates: dict[str, float]
    """The share of the masks drawn in which each searched concept was suppressed."""


class Gates(nn.Module):
    """Learns whether to suppress each concept. Those not `searched` are always suppressed."""

    searched: Tensor
    mask: Tensor
    """The mask that the head is currently trained under."""
    drawn: Tensor
    """The sum of all masks drawn so far."""

    def __init__(self, searched: Sequence[bool], temperature: float) -> None:
        super().__init__()
        shape = self._shape_of_logits(searched)
        self.logits = nn.Parameter(INITIAL_LOGIT_SCALE * torch.randn(shape))
        self.register_buffer("searched", torch.tensor(searched))
        self.register_buffer("mask", torch.ones(len(searched)))
        self.register_buffer("drawn", torch.zeros(len(searched)))
        self.temperature = temperature

    def _shape_of_logits(self, searched: Sequence[bool]) -> tuple[int, ...]:
        return len(searched), 2

    def _masks(self, choices: Tensor) -> Tensor:
        """Turn Gumbel-softmax samples or probabilities into each concept's suppression weight."""
        return choices[..., 0].where(self.searched, 1.0)

    def probabilities(self) -> Tensor:
        return self._masks(self.logits.detach().softmax(-1))

    def likeliest(self) -> Tensor:
        return self._masks(
            nn.functional.one_hot(self.logits.argmax(-1), self.logits.shape[-1]).float()
        )

    def sample(self, count: int) -> Tensor:
        """Sample `count` binary masks, with straight-through Gumbel-softmax gradients."""
        # Sampling on the CPU gives the same masks on every device.
        logits = self.logits.cpu().expand(count, *self.logits.shape)
        drawn = nn.functional.gumbel_softmax(logits, tau=self.temperature, hard=True)
        return self._masks(drawn.to(self.logits.device))

    def draw_mask(self) -> None:
        self.mask = self.sample(1)[0].detach()
        self.drawn += self.mask


class JointGates(Gates):
    """Has one logit for each subset of the concepts, so it can learn to suppress "A or B"."""

    combinations: Tensor

    def __init__(self, searched: Sequence[bool], temperature: float) -> None:
        super().__init__(searched, temperature)
        bits = torch.arange(len(self.logits))[:, None] >> torch.arange(sum(searched)) & 1
        self.register_buffer("combinations", torch.ones(len(self.logits), len(searched)))
        self.combinations[:, self.searched] = bits.float()

    def _shape_of_logits(self, searched: Sequence[bool]) -> tuple[int, ...]:
        return (2 ** sum(searched),)

    def _masks(self, choices: Tensor) -> Tensor:
        return choices @ self.combinations


def learn_gates(
    factorisation: Factorisation,
    searched: Sequence[str],
    train: Examples,
    gate_examples: Examples,
    setup: HeadSetup,
    params: Mapping[str, Any],
    settings: GateSettings,
    context: Context,
) -> GateOutcome:
    """Train a head and gates in turn on unedited features, and return the likeliest mask."""
    device, epochs, every = context.device, params["epochs"], params["gate_every"]
    assert train.rows.features is not None
    searches, width = math.ceil(epochs / every), train.rows.features.shape[1]

    def encoded(examples: Examples) -> Tensor:
        features = examples.rows.features
        assert features is not None
        return in_chunks(lambda chunk: factorisation.encode(features[chunk]), len(features))

    def masked(examples: Examples, factors: Tensor, mask: Tensor) -> Examples:
        def decoded(rows: Tensor) -> Tensor:
            return factorisation.decode(factorisation.replace(rows, mask, params["prototype"]))

        is_large = examples is train and len(train) * width > COPIED_NUMBERS
        is_lazy = is_large and device.type == "cpu" and not setup.edits_input
        features: Any = LazyFeatures([factors], decoded) if is_lazy else decoded(factors)
        return replace(examples, rows=replace(examples.rows, features=features))

    def by_name(values: Tensor) -> dict[str, float]:
        named = dict(zip(factorisation.concepts, values.tolist(), strict=True))
        return {name: named[name] for name in searched}

    train_factors, gate_factors = encoded(train), encoded(gate_examples)
    with context.seeded():
        kind = JointGates if params["selection"] == "gumbel_joint" else Gates
        is_searched = [name in searched for name in factorisation.concepts]
        gates = kind(is_searched, settings.temperature).to(device)
        optimiser = Adam(gates.parameters(), settings.learning_rate)
        trainer = HeadTrainer(train.as_read(setup), setup)
        edited = None
        for epoch in context.epochs(epochs, gates, optimiser, *trainer.parts):
            edited = edited or masked(train, train_factors, gates.mask).as_read(setup)
            figures = {"train_loss": trainer.epoch(edited)}
            if epoch % every == 0 or epoch == epochs:
                for _ in range(params["gate_epochs"]):
                    for batch in shuffled_batches(len(gate_examples), params["batch_size"], device):
                        drawn = masked(
                            gate_examples[batch], gate_factors[batch], gates.sample(len(batch))
                        )
                        optimiser.descend(trainer.loss(drawn.as_read(setup)))
                gates.draw_mask()
                edited = None
            suppressing = by_name(gates.probabilities())
            figures |= {f"probability/{name}": value for name, value in suppressing.items()}
            context.end_epoch("gates", epoch, figures)
    chosen = zip(factorisation.concepts, gates.likeliest().tolist(), strict=True)
    return GateOutcome(
        [name for name, weight in chosen if weight > 0.5],
        by_name(gates.probabilities()),
        by_name(gates.drawn.round() / searches),
    )
