"""The trained model that follows the feature extractor: an edit, then a head."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.core.labels import Codes
from cct.core.parameters import INPUT_LAYER
from cct.heads.input_networks import InputNetwork
from cct.heads.thresholds import GroupThresholds
from cct.nn.optimisers import in_chunks
from cct.nn.standardiser import Standardiser, as_vectors
from cct.nn.tracing import finite
from cct.storage.storable import Storable
from cct.targets.kinds import Classes, Predicted, Target


@dataclass(frozen=True)
class Rows:
    """A batch for a head: features from the pretrained model, raw inputs, or both."""

    features: Tensor | None
    inputs: Tensor | None
    own_features: Tensor | None = None
    """The cached features that a frozen, separately trained network computes from `inputs`."""

    def __len__(self) -> int:
        return next(len(part) for part in (self.features, self.inputs) if part is not None)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        parts = (self.features, self.inputs, self.own_features)
        return Rows(*(None if part is None else part[index] for part in parts))

    @classmethod
    def of(
        cls, layers: dict[str, Tensor], layer: str | None, with_inputs: bool, device: torch.device
    ) -> "Rows":
        """Select the features of `layer`, and the raw inputs if wanted, from extracted layers."""
        features = None if layer is None else layers[layer].to(device)
        return cls(features, layers[INPUT_LAYER].to(device) if with_inputs else None)

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        columns = zip(
            *((part.features, part.inputs, part.own_features) for part in parts), strict=True
        )
        return cls(*(None if each[0] is None else torch.cat(each) for each in columns))


class HeadModel(Storable, kind="target_model"):
    def __init__(
        self, feature_width: int | None, own: InputNetwork | None, hidden: int, classes: int
    ) -> None:
        super().__init__()
        self.standardiser = None if feature_width is None else Standardiser(feature_width)
        self.own = own
        width = (feature_width or 0) + (0 if own is None else own.width)
        self.head: nn.Module = (
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, classes))
            if hidden
            else nn.Linear(width, classes)
        )

    def head_input(self, rows: Rows) -> Tensor:
        parts = []
        if self.standardiser is not None:
            parts.append(self.standardiser(rows.features))
        if self.own is not None:
            parts.append(self.own(rows.inputs) if rows.own_features is None else rows.own_features)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def forward(self, rows: Rows) -> Tensor:
        return self.head(self.head_input(rows))

    @torch.no_grad()
    def rescale(self, mean: float, spread: float) -> None:
        """Change the last layer so that the outputs become `mean + spread * outputs`."""
        *_, last = (layer for layer in self.head.modules() if isinstance(layer, nn.Linear))
        last.weight.mul_(spread)
        last.bias.mul_(spread).add_(mean)


class Adjustment(Storable, kind="adjustment"):
    """Shifts a head's outputs in proportion to each row's predicted group probabilities."""

    shifts: Tensor

    def __init__(self, reader: HeadModel, signals: int, outputs: int, by_class: bool) -> None:
        super().__init__()
        self.reader = reader
        self.by_class = by_class
        self.register_buffer("shifts", torch.zeros(signals, outputs))

    def forward(self, outputs: Tensor, features: Tensor) -> Tensor:
        read = self.reader(Rows(as_vectors(features), None))
        return outputs + group_chances(read, outputs, by_class=self.by_class) @ self.shifts


def group_chances(read: Tensor, outputs: Tensor, *, by_class: bool) -> Tensor:
    """Return each row's probability of each group, or of each (group, class) if `by_class`."""
    values = read.softmax(1)
    return (values[:, :, None] * outputs.softmax(1)[:, None]).flatten(1) if by_class else values


class Predictor(Storable, kind="predictor"):
    """Applies a trial's edit and then its head to the features of the frozen pretrained model."""

    def __init__(
        self,
        edit: Storable,
        target: HeadModel,
        thresholds: GroupThresholds | None,
        adjustment: Adjustment | None = None,
    ) -> None:
        super().__init__()
        self.edit = edit
        self.target = target
        self.thresholds = thresholds
        self.adjustment = adjustment

    def edited(self, rows: Rows) -> Rows:
        if rows.features is None:
            return rows
        features, own = self.representation(rows), self.target.own
        if self.target.standardiser is None and own is not None:
            return Rows(None, features.reshape(-1, *own.shape))
        return Rows(features, rows.inputs)

    def forward(self, rows: Rows) -> Tensor:
        outputs = self.target(self.edited(rows))
        return finite(self.adjustment(outputs, rows.features) if self.adjustment else outputs)

    def representation(self, rows: Rows) -> Tensor:
        """Return the edited features or, with no pretrained model, ones learned from the input."""
        if rows.features is None:
            return finite(self.target.head_input(rows))
        return finite(self.edit(as_vectors(rows.features)))

    def head_input(self, rows: Rows) -> Tensor:
        """Return everything that the head reads, so that probes can measure leakage in it."""
        if self.target.standardiser is None or self.target.own is None:
            return self.representation(rows)
        return self.target.head_input(self.edited(rows))

    def decide(self, logits: Tensor, concepts: Mapping[str, Codes]) -> Tensor:
        """Apply per-group thresholds to the logits, if this model has them."""
        if self.thresholds is None:
            return logits
        return finite(self.thresholds(logits, concepts[self.thresholds.concept]))

    def logits(self, rows: Rows) -> Tensor:
        return in_chunks(lambda chunk: self(rows[chunk]), len(rows))

    def predicted(
        self, rows: Rows, concepts: Mapping[str, Codes] | None = None, target: Target | None = None
    ) -> Predicted:
        return (target or Classes()).decide(self.decide(self.logits(rows), concepts or {}))
