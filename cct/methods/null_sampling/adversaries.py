"""Adversaries that try to predict each concept, and the loop that trains a model against them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cct.core.labels import MISSING
from cct.methods.classifiers import RESIDUAL_BLOCKS, Column, Ensemble, cross_entropy, one_hot
from cct.methods.null_sampling.options import Settings
from cct.nn.checkpoint import Stateful
from cct.nn.optimisers import CLIP_NORM, RAdam

READABLE = 0.005
"""Adversaries count as predicting a concept once their loss is this share below its entropy.

A smaller margin would react to the noise in an epoch's loss.
"""
BOOST, MOST_BOOST = 1.5, 30.0
"""The adversarial loss weight is multiplied by `BOOST` after each epoch that adversaries win.

They win if they can predict a concept. The total factor is capped at `MOST_BOOST`, so that a
concept that cannot be removed does not swamp the rest of the loss.
"""

VARIANCE_DAMPING = 0.01
"""Standardising adds this share of the mean variance to each variance, to avoid boosting noise."""


def _standardised(seen: Tensor, weights: Tensor) -> Tensor:
    """Standardise within the batch, so that a model cannot hide a concept by scaling it down."""
    centred = seen - weights @ seen
    variance = weights @ centred.square()
    return centred * (variance + VARIANCE_DAMPING * variance.mean() + 1e-8).rsqrt()


def _confidence(logits: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Return the mean KL divergence between the base rates and an ensemble's predictions."""
    return (shares * (shares.log() - logits.log_softmax(2))).sum(2).mean(0) @ weights


def _mean_gaps(centred: Tensor, codes: Tensor, values: int) -> Tensor:
    """Return the variance between the means of a concept's groups.

    A model can shift the means faster than an adversary learns them, so they are penalised too.
    """
    members = one_hot(codes, values)
    between = (members.T @ centred).square().sum(1) / members.sum(0).clamp_min(1)
    return between.sum() / members.sum().clamp_min(1)


class Adversaries(nn.Module):
    """Holds an ensemble of adversarial classifiers for each concept.

    Ensemble k reads `inputs[k]`. `rows` holds the batch's row indices, which select its labels.
    """

    def __init__(self, width: int, columns: list[Column], settings: Settings) -> None:
        super().__init__()
        self.columns = columns
        self.settings = settings
        self._ensembles = [
            Ensemble(
                width,
                column.values,
                members=settings.adversaries,
                hidden=settings.adversary_hidden,
                blocks=RESIDUAL_BLOCKS[settings.adversary],
            )
            for column in columns
        ]
        self.ensembles = nn.ModuleList(self._ensembles)

    def _labelled(
        self, inputs: list[Tensor], rows: Tensor
    ) -> Iterable[tuple[Ensemble, Column, Tensor, Tensor, Tensor]]:
        """Give unlabelled rows zero weight, since dropping them would force a GPU sync."""
        for ensemble, column, seen in zip(self._ensembles, self.columns, inputs, strict=True):
            codes = column.codes[rows]
            known = (codes != MISSING).to(seen.dtype)
            weights = known / known.sum().clamp_min(1)
            yield ensemble, column, _standardised(seen, weights), codes, weights

    def loss(self, inputs: list[Tensor], rows: Tensor) -> Tensor:
        """Return the cross-entropy that the adversaries minimise."""
        losses = [
            cross_entropy(ensemble(seen), codes)
            for ensemble, _, seen, codes, _ in self._labelled(inputs, rows)
        ]
        return torch.stack(losses).sum()

    def penalty(self, inputs: list[Tensor], rows: Tensor) -> Tensor:
        """Return the penalty that the model minimises to defeat the adversaries."""
        terms = []
        for ensemble, column, seen, codes, weights in self._labelled(inputs, rows):
            if self.settings.objective == "reverse":
                terms.append(-cross_entropy(ensemble(seen), codes))
            else:
                terms.append(_confidence(ensemble(seen), column.shares, weights))
            if self.settings.mean_weight:
                terms.append(self.settings.mean_weight * _mean_gaps(seen, codes, column.values))
        return torch.stack(terms).sum()

    def reinitialise_some(self) -> None:
        for ensemble in self._ensembles:
            for member, draw in enumerate(torch.rand(ensemble.members).tolist()):
                if draw < self.settings.reinitialise:
                    ensemble.reinitialise(member)


@dataclass(frozen=True)
class ForwardPass:
    """Holds the result of a model's forward pass on one batch."""

    loss: Tensor
    """The part of the objective that does not depend on the adversaries."""
    inputs: list[Tensor]
    """The tensor that each concept's adversaries read."""


class AdversarialTrainer:
    """Trains `model` and `adversaries` in turn. `model` maps row numbers to a `ForwardPass`."""

    def __init__(self, model: nn.Module, adversaries: Adversaries, rows: Tensor) -> None:
        self._settings = settings = adversaries.settings
        self._adversaries = adversaries
        self._forward: Callable[[Tensor], ForwardPass] = model
        self._rows = rows
        self._steps = settings.epochs * settings.epoch_steps
        self._optimiser = RAdam(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            settings.learning_rate,
            steps=self._steps if settings.anneal else None,
            clip_norm=CLIP_NORM,
        )
        self._adversary_optimiser = RAdam(
            adversaries.parameters(), settings.adversary_learning_rate
        )
        self._parts: list[Stateful] = [
            model,
            adversaries,
            self._optimiser,
            self._adversary_optimiser,
        ]
        self._epochs_done = 0
        self._boost = 1.0
        self._chance_loss = sum(
            -(c.shares * c.shares.log()).sum().item() for c in adversaries.columns
        )

    @property
    def finished(self) -> bool:
        return self._epochs_done == self._settings.epochs

    @property
    def ramped_up(self) -> bool:
        return self._epochs_done > self._settings.ramp * self._settings.epochs

    def train_epoch(self) -> dict[str, float]:
        settings = self._settings
        wanted = settings.epoch_steps * settings.batch_size
        passes = [torch.randperm(len(self._rows)) for _ in range(-(-wanted // len(self._rows)))]
        drawn = self._rows[torch.cat(passes)[:wanted].to(self._rows.device)]
        first = self._epochs_done * settings.epoch_steps + 1
        losses = [
            self._step(rows, step)
            for step, rows in enumerate(drawn.split(settings.batch_size), first)
        ]
        self._adversaries.reinitialise_some()
        self._epochs_done += 1
        loss, adversary_loss = torch.stack(losses).mean(0).tolist()
        if settings.adapt and self.ramped_up:
            is_read = adversary_loss < (1 - READABLE) * self._chance_loss
            if is_read:
                self._boost = min(MOST_BOOST, self._boost * BOOST)
        return {"loss": loss, "adversary_loss": adversary_loss}

    def _step(self, rows: Tensor, step: int) -> Tensor:
        settings, adversaries = self._settings, self._adversaries
        for _ in range(settings.adversary_steps - 1):
            others = self._rows[
                torch.randint(len(self._rows), rows.shape).to(rows.device, non_blocking=True)
            ]
            with torch.no_grad():
                inputs = self._forward(others).inputs
            self._adversary_optimiser.descend(adversaries.loss(inputs, others))
        passed = self._forward(rows)
        weight = (
            self._boost
            * settings.adversary_weight
            * min(1, step / max(1, settings.ramp * self._steps))
        )
        # The model moves first: adversaries that have just seen this batch have overfitted it.
        self._optimiser.descend(passed.loss + weight * adversaries.penalty(passed.inputs, rows))
        adversary_loss = adversaries.loss([seen.detach() for seen in passed.inputs], rows)
        return torch.stack(
            [passed.loss.detach(), self._adversary_optimiser.descend(adversary_loss)]
        )

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._parts]
        return {"played": self._epochs_done, "boost": self._boost, "parts": parts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epochs_done, self._boost = state["played"], state.get("boost", 1.0)
        for part, part_state in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(part_state)
