"""Concept search with Gumbel-softmax gates: Algorithms 1 and 3 of the concept transfer paper.

The target model trains under a hard mask, at first the full one. Every few epochs it is held
still while one gate for each concept is trained, and the next mask is drawn from the gates.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.config import Config
from cct.context import Context
from cct.optimising import Adam, in_chunks, shuffled_batches
from cct.suppressors.base import Factorisation
from cct.transfer.networks import Rows
from cct.transfer.training import Examples, TargetTrainer


@dataclass(frozen=True, kw_only=True)
class GateSettings:
    every: int
    """Target epochs between searches: the paper's M."""
    epochs: int
    """Gate epochs in each search: the paper's E''."""
    learning_rate: float
    temperature: float


class Gates(nn.Module):
    """Two logits (suppress, pass) for each concept. Those not `searched` are always suppressed."""

    searched: Tensor
    mask: Tensor
    """The one that the target model is training under."""

    def __init__(self, searched: Sequence[bool], temperature: float) -> None:
        super().__init__()
        self.logits = nn.Parameter(0.01 * torch.randn(len(searched), 2))
        self.register_buffer("searched", torch.tensor(searched))
        self.register_buffer("mask", torch.ones(len(searched)))
        self.temperature = temperature

    def probabilities(self) -> Tensor:
        return self.logits.detach().softmax(1)[:, 0].where(self.searched, 1.0)

    def sample(self, count: int) -> Tensor:
        """Masks of zeros and ones, whose gradients are those of the soft sample."""
        logits = self.logits.expand(count, -1, -1)
        drawn = nn.functional.gumbel_softmax(logits, tau=self.temperature, hard=True)
        return drawn[..., 0].where(self.searched, 1.0)


def learn_gates(
    factorisation: Factorisation,
    searched: Sequence[str],
    train: Examples,
    gate_examples: Examples,
    classes: int,
    config: Config,
    settings: GateSettings,
    context: Context,
) -> dict[str, float]:
    """The probability of suppressing each of `searched`. The examples' features are unedited."""
    device, prototype = context.device, str(config.prototype)

    def encoded(examples: Examples) -> Tensor:
        features = examples.rows.features
        assert features is not None
        return in_chunks(lambda chunk: factorisation.encode(features[chunk]), len(features))

    def masked(examples: Examples, factors: Tensor, mask: Tensor) -> Examples:
        features = factorisation.decode(factorisation.replace(factors, mask, prototype))
        return Examples(Rows(features, examples.rows.view), examples.target)

    def by_name(probabilities: Tensor) -> dict[str, float]:
        every = dict(zip(factorisation.concepts, probabilities.tolist(), strict=True))
        return {name: every[name] for name in searched}

    train_factors, gate_factors = encoded(train), encoded(gate_examples)
    with context.seeded():
        is_searched = [name in searched for name in factorisation.concepts]
        gates = Gates(is_searched, settings.temperature).to(device)
        optimiser = Adam(gates.parameters(), settings.learning_rate)
        trainer = TargetTrainer(train, classes, config)
        edited = None
        for epoch in context.epochs(config.epochs, gates, optimiser, *trainer.parts):
            edited = edited or masked(train, train_factors, gates.mask)
            figures = {"train_loss": trainer.epoch(edited)}
            if epoch % settings.every == 0 or epoch == config.epochs:
                for _ in range(settings.epochs):
                    for batch in shuffled_batches(len(gate_examples), config.batch_size, device):
                        drawn = masked(
                            gate_examples[batch], gate_factors[batch], gates.sample(len(batch))
                        )
                        optimiser.descend(trainer.loss(drawn))
                gates.mask, edited = gates.sample(1)[0].detach(), None
            suppressing = by_name(gates.probabilities())
            figures |= {f"probability/{name}": value for name, value in suppressing.items()}
            context.end_epoch("gates", epoch, figures)
    return by_name(gates.probabilities())
