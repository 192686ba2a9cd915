"""The interface of a head: the trained part that predicts the target from edited features."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from cct.core.labels import Labels
from cct.core.parameters import Domain
from cct.heads.given import GivenScores, passing_on
from cct.heads.input_networks import InputNetwork, NetworkSettings
from cct.heads.predictor import HeadModel, Rows
from cct.nn.context import Context
from cct.targets.kinds import Classes, Target


@dataclass(frozen=True, kw_only=True)
class HeadSetup:
    values: Mapping[str, Any]
    """The hyperparameter values that the search chose for this head."""
    classes: int
    """The number of the head's outputs."""
    target: Target = field(default_factory=Classes)
    network: NetworkSettings = field(default_factory=NetworkSettings)
    input_shape: list[int] = field(default_factory=list)
    edits_input: bool = False
    """True if concepts are removed from the raw input, which a trainable network then reads."""
    pretrained: InputNetwork | None = None
    """A frozen, already trained network on the raw input. `Rows.own_features` caches its output."""
    given_scores: GivenScores = ()
    categories: tuple[tuple[int, int], ...] = ()
    """The start and stop of each block of features that was one-hot before any edit."""
    epoch_rows: int | None = None
    """The number of rows drawn in each epoch, so that a small weighted set gets enough steps."""


@dataclass(frozen=True)
class Examples:
    rows: Rows
    target: Tensor
    unlearned: Tensor | None = None
    """The `ln2l` baseline unlearns these concept labels, of shape (rows, concepts)."""
    weights: Tensor | None = None
    """If given, each row's sampling probability. Indexing `Examples` drops these weights."""

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, index: slice | Tensor) -> "Examples":
        unlearned = None if self.unlearned is None else self.unlearned[index]
        return Examples(self.rows[index], self.target[index], unlearned)

    @classmethod
    def joined(cls, parts: list["Examples"]) -> "Examples":
        if len(parts) == 1:
            return parts[0]
        unlearned = [part.unlearned for part in parts if part.unlearned is not None]
        return cls(
            Rows.joined([part.rows for part in parts]),
            torch.cat([part.target for part in parts]),
            torch.cat(unlearned) if unlearned else None,
        )

    def as_read(self, setup: HeadSetup) -> "Examples":
        """If concepts were removed from raw inputs, restore the flat rows to the inputs' shape."""
        if not setup.edits_input or self.rows.features is None:
            return self
        return replace(self, rows=Rows(None, self.rows.features.reshape(-1, *setup.input_shape)))


class Head:
    parameters: tuple[str, ...] = ()
    """The names of the hyperparameters that a sweep searches for this head."""
    is_differentiable = False
    """True if the head can be trained jointly with concept gates or with an input network."""
    seeded = False
    """True if `fit` draws random numbers. Otherwise, reruns with other seeds share one fit."""

    def default_domains(self, train: Labels, metric: str, *, as_lists: bool) -> dict[str, Domain]:
        """Return the default search space for optimising `metric`.

        With `as_lists`, it has lists of values instead of ranges, as a grid search needs.
        """
        return {}

    def fit(
        self, train: Examples, watched: Examples, setup: HeadSetup, context: Context
    ) -> HeadModel:
        """Train a head on `train`. The `watched` rows serve only for learning curves."""
        raise NotImplementedError


class UntrainedHead(Head):
    """Outputs the scores that the data gives. Without any, as for no target, it outputs zero."""

    def fit(
        self, train: Examples, watched: Examples, setup: HeadSetup, context: Context
    ) -> HeadModel:
        assert train.rows.features is not None
        return passing_on(setup.given_scores, train.rows.features.shape[1], setup.classes)
