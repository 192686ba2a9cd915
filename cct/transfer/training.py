"""Training a target model on features that are already edited."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cct.checkpoint import Stateful
from cct.config import Config
from cct.context import Context
from cct.optimising import Adam, mean_loss, shuffled_batches
from cct.transfer.networks import Rows, TargetModel

WATCHED_FIGURE = "validation_balanced_accuracy"


@dataclass(frozen=True)
class Examples:
    rows: Rows
    target: Tensor

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, index: slice | Tensor) -> "Examples":
        return Examples(self.rows[index], self.target[index])


class TargetTrainer:
    """A new target model and its optimiser, advanced one epoch at a time."""

    def __init__(self, train: Examples, classes: int, config: Config) -> None:
        features, view = train.rows.features, train.rows.view
        self.model = TargetModel(
            None if features is None else features.shape[1],
            None if view is None else list(view.shape[1:]),
            config.hidden,
            classes,
        ).to(train.target.device)
        if self.model.standardiser is not None and features is not None:
            self.model.standardiser.fit(features)
        self._class_weights = None
        if config.class_weight == "balanced":
            self._class_weights = 1 / train.target.bincount(minlength=classes).clamp_min(1)
        self._batch_size = config.batch_size
        self._optimiser = Adam(
            self.model.parameters(),
            config.learning_rate,
            steps=config.epochs * math.ceil(len(train) / config.batch_size),
            weight_decay=config.weight_decay,
        )

    @property
    def parts(self) -> tuple[Stateful, ...]:
        return self.model, self._optimiser

    def loss(self, examples: Examples) -> Tensor:
        return cross_entropy(self.model(examples.rows), examples.target, self._class_weights)

    def epoch(self, train: Examples) -> float:
        batches = shuffled_batches(len(train), self._batch_size, train.target.device)
        return mean_loss(self._optimiser.descend(self.loss(train[batch])) for batch in batches)


def fit_target(
    train: Examples, watched: Examples, classes: int, config: Config, context: Context
) -> TargetModel:
    """`watched` feeds the curves and early stopping. No epoch is selected on it."""
    row_weights = 1 / watched.target.bincount()[watched.target]
    with context.seeded():
        trainer = TargetTrainer(train, classes, config)
        for epoch in context.epochs(config.epochs, *trainer.parts):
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
