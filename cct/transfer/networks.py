"""The target model: a head over the edited features and, for CCT-cat, a network of its own."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.labels import Codes
from cct.optimising import in_chunks
from cct.saving.storable import Storable
from cct.scaling import Standardiser, as_vectors
from cct.transfer.own_networks import OwnNetwork
from cct.transfer.thresholds import GroupThresholds


@dataclass(frozen=True)
class Rows:
    """What a target model reads: the source's features, the input itself, or both."""

    features: Tensor | None
    view: Tensor | None
    own_features: Tensor | None = None
    """What a frozen network makes of `view`, which training then need not compute again."""

    def __len__(self) -> int:
        return next(len(part) for part in (self.features, self.view) if part is not None)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        parts = (self.features, self.view, self.own_features)
        return Rows(*(None if part is None else part[index] for part in parts))

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        columns = zip(
            *((part.features, part.view, part.own_features) for part in parts), strict=True
        )
        return cls(*(None if each[0] is None else torch.cat(each) for each in columns))


class TargetModel(Storable, kind="target_model"):
    def __init__(
        self, feature_width: int | None, own: OwnNetwork | None, hidden: int, classes: int
    ) -> None:
        super().__init__()
        self.standardiser = None if feature_width is None else Standardiser(feature_width)
        self.own = own
        width = (feature_width or 0) + (0 if own is None else own.width)
        self.head = (
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, classes))
            if hidden
            else nn.Linear(width, classes)
        )

    def head_input(self, rows: Rows) -> Tensor:
        parts = []
        if self.standardiser is not None:
            parts.append(self.standardiser(rows.features))
        if self.own is not None:
            parts.append(self.own(rows.view) if rows.own_features is None else rows.own_features)
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def forward(self, rows: Rows) -> Tensor:
        return self.head(self.head_input(rows))


class Predictor(Storable, kind="predictor"):
    """A trial's whole model after the frozen source: the edit, then the target model."""

    def __init__(
        self, edit: Storable, target: TargetModel, thresholds: GroupThresholds | None = None
    ) -> None:
        super().__init__()
        self.edit = edit
        self.target = target
        self.thresholds = thresholds

    def edited(self, rows: Rows) -> Rows:
        if rows.features is None:
            return rows
        features, own = self.edit(as_vectors(rows.features)), self.target.own
        if self.target.standardiser is None and own is not None:
            return Rows(None, features.reshape(-1, *own.shape))
        return Rows(features, rows.view)

    def forward(self, rows: Rows) -> Tensor:
        return self.target(self.edited(rows))

    def representation(self, rows: Rows) -> Tensor:
        """The edited features; for a model without a source, its own network's."""
        if rows.features is None:
            return self.target.head_input(rows)
        return self.edit(as_vectors(rows.features))

    def head_input(self, rows: Rows) -> Tensor:
        """All that the trained part sees; where it has two parts, on one scale."""
        if self.target.standardiser is None or self.target.own is None:
            return self.representation(rows)
        return self.target.head_input(self.edited(rows))

    def decide(self, logits: Tensor, concepts: Mapping[str, Codes]) -> Tensor:
        """The final logits. Only the baseline `group_thresholds` looks at `concepts`."""
        if self.thresholds is None:
            return logits
        return self.thresholds(logits, concepts[self.thresholds.concept])

    def logits(self, rows: Rows) -> Tensor:
        return in_chunks(lambda chunk: self(rows[chunk]), len(rows))

    def predicted(self, rows: Rows, concepts: Mapping[str, Codes] | None = None) -> Codes:
        return self.decide(self.logits(rows), concepts or {}).argmax(1).cpu().numpy()
