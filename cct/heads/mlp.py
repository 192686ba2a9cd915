"""The linear or one-hidden-layer head, trained on edited features."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from cct.core.labels import Labels
from cct.core.parameters import MLP_PARAMETERS, Domain, Range
from cct.heads.head import Examples, Head, HeadSetup
from cct.heads.input_networks import InputNetwork
from cct.heads.lazy_features import LazyFeatures
from cct.heads.ln2l import Unlearning
from cct.heads.predictor import HeadModel
from cct.heads.ridge import has_closed_form, solve_ridge
from cct.nn.checkpoint import Stateful
from cct.nn.context import Context
from cct.nn.convolutions import start_from_batch
from cct.nn.optimisers import Adam, mean_loss, shuffled_batches
from cct.nn.standardiser import spaced_sample


def head_gradients(
    parameters: Sequence[Tensor], rows: Tensor, truth: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Return the weighted cross-entropy of a linear or one-hidden-layer head, and its gradients.

    `truth` holds one-hot targets of shape (classes, rows), scaled by row weights that sum to 1.

    The gradient is written out because autograd's overhead dominates such small steps. With the
    features standardised once, a whole fit takes 0.08 to 0.95 CPU seconds where plain autograd
    takes 0.15 to 1.84 (900 to 30,000 rows, one thread).
    """
    *first, weight, bias = parameters
    seen = torch.addmm(first[1], rows, first[0].T).relu_() if first else rows
    log_chances = torch.addmm(bias[:, None], weight, seen.T).log_softmax(0)
    slope = log_chances.exp().mul_(truth.sum(0)).sub_(truth)
    gradients = [slope @ seen, slope.sum(1)]
    if first:
        hidden_slope = (slope.T @ weight).mul_(seen.sign())
        gradients[:0] = [hidden_slope.T @ rows, hidden_slope.sum(0)]
    return -(log_chances * truth).sum(), gradients


STARTING_ROWS = 128
"""An input network's normalisation layers are initialised from one batch of this size."""
LAZY_SAMPLE = 4096
"""The mean and variance of memory-mapped features come from only this many rows.

Each of those rows must first pass through the edit.
"""
DEFAULT_STEPS, EPOCH_RANGE = 1500, (3, 30)
"""The default epochs give about this many steps, so a trial's cost grows slowly with its rows.

The range keeps large data from being barely read, and small data from being memorised.
"""
IMBALANCE = 1.5
"""Class weights are searched only above this ratio of class sizes. Below it they change little."""


def _sample_of(features: Tensor | LazyFeatures) -> Tensor:
    if isinstance(features, Tensor):
        return features
    return features[:: math.ceil(len(features) / LAZY_SAMPLE)]


def _class_sizes(train: Examples, classes: int) -> Tensor:
    """Count each class's rows, as they are drawn in an epoch."""
    if train.weights is None:
        return train.target.bincount(minlength=classes)
    weights = (train.weights / train.weights.mean()).to(train.target.device)
    return train.target.bincount(weights, classes).float()


class HeadTrainer:
    """Creates a head and its optimiser, and trains it one epoch at a time."""

    def __init__(self, train: Examples, setup: HeadSetup) -> None:
        values, classes, network = setup.values, setup.classes, setup.network
        features, inputs, device = train.rows.features, train.rows.inputs, train.target.device
        own = setup.pretrained
        if own is None and inputs is not None:
            own = InputNetwork(network.name, setup.input_shape, network.width, network.channels)
        width = None if features is None else features.shape[1]
        self.model = HeadModel(width, own, values["hidden"], classes).to(device)
        if self.model.standardiser is not None and features is not None:
            self.model.standardiser.fit(_sample_of(features))
        self._learners = nn.ModuleList([self.model])
        self._unlearning = None
        self._standardised: tuple[Tensor, Tensor] | None = None
        """This caches the latest training features together with their standardised form."""
        if own is not None and inputs is not None:
            start_from_batch(own, lambda: own(spaced_sample(inputs, STARTING_ROWS)))
            if train.unlearned is not None:
                sizes = (train.unlearned.amax(0).clamp_min(1) + 1).tolist()
                self._unlearning = Unlearning(own.width, sizes).to(device)
                self._learners.append(self._unlearning)
        self._class_weights = None
        self._target = setup.target
        if values["class_weight"] == "balanced" and not train.target.is_floating_point():
            self._class_weights = 1 / _class_sizes(train, classes).clamp_min(1)
        self._batch_size = values["batch_size"]
        self._epoch_rows = setup.epoch_rows or len(train)
        # Batch norm cannot learn from one row.
        has_batch_norm = any(isinstance(m, nn.BatchNorm2d) for m in self.model.modules())
        self._least_rows = 2 if has_batch_norm and inputs is not None else 1
        self._optimiser = Adam(
            [parameter for parameter in self._learners.parameters() if parameter.requires_grad],
            values["learning_rate"],
            steps=values["epochs"] * math.ceil(self._epoch_rows / values["batch_size"]),
            weight_decay=values["weight_decay"],
        )

    @property
    def parts(self) -> tuple[Stateful, ...]:
        return self._learners, self._optimiser

    def loss(self, examples: Examples) -> Tensor:
        seen = self.model.head_input(examples.rows)
        loss = self._target.loss(self.model.head(seen), examples.target, self._class_weights)
        return (
            loss if self._unlearning is None else loss + self._unlearning(seen, examples.unlearned)
        )

    def epoch(self, train: Examples) -> float:
        """Train for one epoch, return the mean loss, and leave the model in evaluation mode."""
        size = max(self._batch_size, self._least_rows)
        if train.weights is None:
            batches = shuffled_batches(len(train), size, train.target.device)
        else:
            drawn = train.weights.multinomial(self._epoch_rows, replacement=True)
            batches = drawn.to(train.target.device).split(size)
        if self.model.own is None and not train.target.is_floating_point():
            return self._epoch_without_autograd(train, batches)
        self.model.train()
        loss = mean_loss(
            self._optimiser.descend(self.loss(train[batch]))
            for batch in batches
            if len(batch) >= self._least_rows
        )
        self.model.eval()
        return loss

    def _batch_reader(self, train: Examples) -> Callable[[Tensor], Tensor]:
        """Return a function from row indices to those rows' standardised features."""
        features = train.rows.features
        if not isinstance(features, Tensor):
            return lambda batch: self.model.head_input(train.rows[batch])
        if self._standardised is None or self._standardised[0] is not features:
            self._standardised = features, self.model.head_input(train.rows)
        return partial(self._standardised[1].index_select, 0)

    @torch.no_grad()
    def _epoch_without_autograd(self, train: Examples, batches: tuple[Tensor, ...]) -> float:
        rows_of, parameters, losses = (
            self._batch_reader(train),
            list(self.model.head.parameters()),
            [],
        )
        weights = torch.eye(len(parameters[-1]), device=train.target.device)
        if self._class_weights is not None:
            weights = weights * self._class_weights
        for batch in batches:
            truth = weights.index_select(1, train.target.index_select(0, batch))
            loss, gradients = head_gradients(parameters, rows_of(batch), truth.div_(truth.sum()))
            self._optimiser.step(gradients)
            losses.append(loss)
        return mean_loss(losses)


class MlpHead(Head):
    """A head that is linear or has one hidden layer."""

    parameters = MLP_PARAMETERS
    is_differentiable = seeded = True

    def default_domains(self, train: Labels, metric: str, *, as_lists: bool) -> dict[str, Domain]:
        # Larger data gets larger batches, so that a few epochs stay near `DEFAULT_STEPS`.
        batch_size = 128 if len(train) < 20_000 else 512 if len(train) < 200_000 else 2048
        epochs = round(DEFAULT_STEPS / math.ceil(len(train) / batch_size))
        counts = np.unique(train.target, return_counts=True)[1]
        may_weigh = counts.max() > IMBALANCE * counts.min() and "_accuracy" in metric
        # The likelier option comes first, because a short search tries only that one.
        weights = ["balanced", "none"] if metric == "balanced_accuracy" else ["none", "balanced"]
        return {
            "hidden": [0, 64],
            "learning_rate": [3e-3, 1e-2] if as_lists else Range(1e-3, 3e-2, log=True),
            "weight_decay": [1e-4, 1e-2] if as_lists else Range(1e-5, 1e-1, log=True),
            "class_weight": weights if may_weigh else ["none"],
            "epochs": [int(np.clip(epochs, *EPOCH_RANGE))],
            "batch_size": [batch_size],
        }

    def fit(
        self, train: Examples, watched: Examples, setup: HeadSetup, context: Context
    ) -> HeadModel:
        train, watched = train.as_read(setup), watched.as_read(setup)
        with context.seeded():
            trainer = HeadTrainer(train, setup)
            is_solved = has_closed_form(trainer.model, train)
            for epoch in context.epochs(1 if is_solved else setup.values["epochs"], *trainer.parts):
                if is_solved:
                    train_loss = solve_ridge(trainer.model, train, setup.values["weight_decay"])
                else:
                    train_loss = trainer.epoch(train)
                with torch.no_grad():
                    outputs = trainer.model(watched.rows)
                score = setup.target.watched_score(outputs, watched.target)
                figures = {
                    "train_loss": train_loss,
                    "validation_loss": setup.target.loss(outputs, watched.target).item(),
                    setup.target.watched_figure: score,
                }
                context.end_epoch("target", epoch, figures)
        return trainer.model.freeze()
