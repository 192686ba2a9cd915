"""Training a target model on features that are already edited."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cct.checkpoint import Stateful
from cct.config import Config
from cct.context import Context
from cct.convolutions import start_from_batch
from cct.optimising import Adam, mean_loss, shuffled_batches
from cct.scaling import spaced_sample
from cct.transfer.heads import head_gradients
from cct.transfer.networks import Rows, TargetModel
from cct.transfer.own_networks import NetworkSettings, OwnNetwork
from cct.transfer.unlearning import Unlearning

STARTING_ROWS = 128
WATCHED_FIGURE = "validation_balanced_accuracy"


@dataclass(frozen=True)
class Examples:
    rows: Rows
    target: Tensor
    unlearned: Tensor | None = None
    """The codes of `Config.unlearn`, as (rows, concepts)."""
    weights: Tensor | None = None
    """If given, batches are drawn with these chances. A slice has none."""

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, index: slice | Tensor) -> "Examples":
        unlearned = None if self.unlearned is None else self.unlearned[index]
        return Examples(self.rows[index], self.target[index], unlearned)

    def as_read(self, blueprint: "Blueprint") -> "Examples":
        """Under the transfer `network`, the edited features are that network's input."""
        if blueprint.config.transfer != "network" or self.rows.features is None:
            return self
        return replace(
            self, rows=Rows(None, self.rows.features.reshape(-1, *blueprint.input_shape))
        )


@dataclass(frozen=True)
class Blueprint:
    """What a new target model is made from."""

    config: Config
    classes: int
    network: NetworkSettings
    input_shape: list[int]
    trained: OwnNetwork | None = None
    """A network that was trained first, and stays frozen. Rows then carry its `own_features`."""
    epoch_rows: int | None = None
    """Drawn in an epoch from weighted examples, so that a few held-out rows get as many steps."""


class TargetTrainer:
    """A new target model and its optimiser, advanced one epoch at a time."""

    def __init__(self, train: Examples, blueprint: Blueprint) -> None:
        config, classes, network = blueprint.config, blueprint.classes, blueprint.network
        features, view, device = train.rows.features, train.rows.view, train.target.device
        own = blueprint.trained
        if own is None and view is not None:
            own = OwnNetwork(network.name, blueprint.input_shape, network.width, network.channels)
        width = None if features is None else features.shape[1]
        self.model = TargetModel(width, own, config.hidden, classes).to(device)
        if self.model.standardiser is not None and features is not None:
            self.model.standardiser.fit(features)
        self._learners = nn.ModuleList([self.model])
        self._unlearning = None
        self._standardised: tuple[Tensor, Tensor] | None = None
        """The last features that were trained on, and what the head reads of them."""
        if own is not None and view is not None:
            start_from_batch(own, lambda: own(spaced_sample(view, STARTING_ROWS)))
            if train.unlearned is not None:
                sizes = (train.unlearned.amax(0).clamp_min(1) + 1).tolist()
                self._unlearning = Unlearning(own.width, sizes).to(device)
                self._learners.append(self._unlearning)
        self._class_weights = None
        if config.class_weight == "balanced":
            self._class_weights = 1 / train.target.bincount(minlength=classes).clamp_min(1)
        self._batch_size = config.batch_size
        self._epoch_rows = blueprint.epoch_rows or len(train)
        # Batch norm cannot learn from one row.
        self._least_rows = 1 + any(
            isinstance(m, nn.BatchNorm2d) for m in self.model.modules() if view is not None
        )
        self._optimiser = Adam(
            [parameter for parameter in self._learners.parameters() if parameter.requires_grad],
            config.learning_rate,
            steps=config.epochs * math.ceil(self._epoch_rows / config.batch_size),
            weight_decay=config.weight_decay,
        )

    @property
    def parts(self) -> tuple[Stateful, ...]:
        return self._learners, self._optimiser

    def loss(self, examples: Examples) -> Tensor:
        seen = self.model.head_input(examples.rows)
        loss = cross_entropy(self.model.head(seen), examples.target, self._class_weights)
        return (
            loss if self._unlearning is None else loss + self._unlearning(seen, examples.unlearned)
        )

    def epoch(self, train: Examples) -> float:
        """Leaves the model in evaluation mode."""
        size = max(self._batch_size, self._least_rows)
        if train.weights is None:
            batches = shuffled_batches(len(train), size, train.target.device)
        else:
            drawn = train.weights.multinomial(self._epoch_rows, replacement=True)
            batches = drawn.to(train.target.device).split(size)
        if self.model.own is None:
            return self._epoch_of_the_head(train, batches)
        self.model.train()
        loss = mean_loss(
            self._optimiser.descend(self.loss(train[batch]))
            for batch in batches
            if len(batch) >= self._least_rows
        )
        self.model.eval()
        return loss

    @torch.no_grad()
    def _epoch_of_the_head(self, train: Examples, batches: tuple[Tensor, ...]) -> float:
        assert train.rows.features is not None
        if self._standardised is None or self._standardised[0] is not train.rows.features:
            self._standardised = train.rows.features, self.model.head_input(train.rows)
        rows, parameters, losses = self._standardised[1], list(self.model.head.parameters()), []
        weights = torch.eye(len(parameters[-1]), device=rows.device)
        if self._class_weights is not None:
            weights = weights * self._class_weights
        for batch in batches:
            truth = weights.index_select(1, train.target.index_select(0, batch))
            loss, gradients = head_gradients(
                parameters, rows.index_select(0, batch), truth.div_(truth.sum())
            )
            self._optimiser.step(gradients)
            losses.append(loss)
        return mean_loss(losses)


def fit_target(
    train: Examples, watched: Examples, blueprint: Blueprint, context: Context
) -> TargetModel:
    """`watched` feeds the curves and early stopping. No epoch is selected on it."""
    train, watched = train.as_read(blueprint), watched.as_read(blueprint)
    row_weights = 1 / watched.target.bincount()[watched.target]
    with context.seeded():
        trainer = TargetTrainer(train, blueprint)
        for epoch in context.epochs(blueprint.config.epochs, *trainer.parts):
            train_loss = trainer.epoch(train)
            with torch.no_grad():
                logits = trainer.model(watched.rows)
            right = (logits.argmax(1) == watched.target).float()
            figures = {
                "train_loss": train_loss,
                "validation_loss": cross_entropy(logits, watched.target).item(),
                WATCHED_FIGURE: ((right * row_weights).sum() / row_weights.sum()).item(),
            }
            context.end_epoch("target", epoch, figures)
    return trainer.model.freeze()
