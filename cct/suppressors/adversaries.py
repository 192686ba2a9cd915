"""The ensembles that try to read each concept, and the game that a model plays against them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cct.checkpoint import Stateful
from cct.labels import MISSING
from cct.optimising import RAdam
from cct.suppressors.classifiers import RESIDUAL_BLOCKS, Column, Ensemble, cross_entropy, one_hot
from cct.suppressors.settings import Settings


def _standardised(view: Tensor) -> Tensor:
    """By the batch's own statistics, so that a model cannot hide a concept by making it small."""
    centred = view - view.mean(0)
    variance = centred.square().mean(0)
    return centred * (variance + 0.01 * variance.mean() + 1e-8).rsqrt()


def _confidence(logits: Tensor, shares: Tensor) -> Tensor:
    """The mean KL divergence between the base rates and an ensemble's guesses."""
    divergences = (shares * (shares.log() - logits.log_softmax(2))).sum(2)
    return divergences.sum() / max(1, divergences.numel())


def _mean_gaps(centred: Tensor, codes: Tensor, values: int) -> Tensor:
    """The variance between the values' means.

    A model can move these faster than an adversary follows, round and round; this cannot lag.
    """
    members = one_hot(codes, values)
    between = (members.T @ centred).square().sum(1) / members.sum(0).clamp_min(1)
    return between.sum() / max(1, len(codes))


class Adversaries(nn.Module):
    """An ensemble for each column. `views` holds what each ensemble reads of the batch `rows`."""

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
        self, views: list[Tensor], rows: Tensor
    ) -> Iterable[tuple[Ensemble, Column, Tensor, Tensor]]:
        for ensemble, column, view in zip(self._ensembles, self.columns, views, strict=True):
            codes = column.codes[rows]
            known = codes != MISSING
            yield ensemble, column, _standardised(view[known]), codes[known]

    def loss(self, views: list[Tensor], rows: Tensor) -> Tensor:
        """What the adversaries minimise."""
        losses = [
            cross_entropy(ensemble(view), codes)
            for ensemble, _, view, codes in self._labelled(views, rows)
        ]
        return torch.stack(losses).sum()

    def penalty(self, views: list[Tensor], rows: Tensor) -> Tensor:
        """What the model minimises."""
        terms = []
        for ensemble, column, view, codes in self._labelled(views, rows):
            if self.settings.objective == "reverse":
                terms.append(-cross_entropy(ensemble(view), codes))
            else:
                terms.append(_confidence(ensemble(view), column.shares))
            if self.settings.mean_weight:
                terms.append(self.settings.mean_weight * _mean_gaps(view, codes, column.values))
        return torch.stack(terms).sum()

    def reinitialise_some(self) -> None:
        for ensemble in self._ensembles:
            for member, draw in enumerate(torch.rand(ensemble.members).tolist()):
                if draw < self.settings.reinitialise:
                    ensemble.reinitialise(member)


@dataclass(frozen=True)
class Move:
    """A model's pass over a batch."""

    loss: Tensor
    """All of its objective that does not depend on the adversaries."""
    views: list[Tensor]
    """What each concept's adversaries get to read."""


class Game:
    """Trains `model` and `adversaries` in turn. Given row numbers, `model` returns a `Move`."""

    def __init__(self, model: nn.Module, adversaries: Adversaries, rows: Tensor) -> None:
        self._settings = settings = adversaries.settings
        self._adversaries = adversaries
        self._play: Callable[[Tensor], Move] = model
        self._rows = rows
        self._steps = settings.epochs * settings.epoch_steps
        self._optimiser = RAdam(
            [parameter for parameter in model.parameters() if parameter.requires_grad],
            settings.learning_rate,
            steps=self._steps if settings.anneal else None,
            clip_norm=1.0,
        )
        self._their_optimiser = RAdam(adversaries.parameters(), settings.adversary_learning_rate)
        self._parts: list[Stateful] = [model, adversaries, self._optimiser, self._their_optimiser]
        self._epochs_played = 0

    @property
    def finished(self) -> bool:
        return self._epochs_played == self._settings.epochs

    @property
    def ramped_up(self) -> bool:
        return self._epochs_played > self._settings.ramp * self._settings.epochs

    def play_epoch(self) -> dict[str, float]:
        settings = self._settings
        wanted = settings.epoch_steps * settings.batch_size
        passes = [torch.randperm(len(self._rows)) for _ in range(-(-wanted // len(self._rows)))]
        drawn = self._rows[torch.cat(passes)[:wanted].to(self._rows.device)]
        first = self._epochs_played * settings.epoch_steps + 1
        losses = [
            self._step(rows, step)
            for step, rows in enumerate(drawn.split(settings.batch_size), first)
        ]
        self._adversaries.reinitialise_some()
        self._epochs_played += 1
        loss, adversary_loss = torch.stack(losses).mean(0).tolist()
        return {"loss": loss, "adversary_loss": adversary_loss}

    def _step(self, rows: Tensor, step: int) -> Tensor:
        settings, adversaries = self._settings, self._adversaries
        for _ in range(settings.adversary_steps - 1):
            others = self._rows[torch.randint(len(self._rows), rows.shape).to(rows.device)]
            with torch.no_grad():
                views = self._play(others).views
            self._their_optimiser.descend(adversaries.loss(views, others))
        move = self._play(rows)
        weight = settings.adversary_weight * min(1, step / max(1, settings.ramp * self._steps))
        # The model moves first: adversaries that have just seen this batch have overfitted it.
        self._optimiser.descend(move.loss + weight * adversaries.penalty(move.views, rows))
        theirs = adversaries.loss([view.detach() for view in move.views], rows)
        return torch.stack([move.loss.detach(), self._their_optimiser.descend(theirs)])

    def state_dict(self) -> dict[str, Any]:
        return {"played": self._epochs_played, "parts": [part.state_dict() for part in self._parts]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._epochs_played = state["played"]
        for part, part_state in zip(self._parts, state["parts"], strict=True):
            part.load_state_dict(part_state)
