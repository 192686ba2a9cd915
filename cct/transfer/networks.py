"""The target model: a head over the edited features and, for CCT-cat, a network of its own."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from cct.labels import Codes
from cct.optimising import in_chunks
from cct.saving.storable import Storable
from cct.scaling import Standardiser, as_float, as_vectors

OWN_WIDTH = 64


@dataclass(frozen=True)
class Rows:
    """What a target model reads: the source's features, the input itself, or both."""

    features: Tensor | None
    view: Tensor | None

    def __len__(self) -> int:
        return next(len(part) for part in (self.features, self.view) if part is not None)

    def __getitem__(self, index: slice | Tensor) -> "Rows":
        return Rows(*(None if part is None else part[index] for part in (self.features, self.view)))


def own_network(view_shape: list[int]) -> nn.Sequential:
    if len(view_shape) != 3:
        width = math.prod(view_shape)
        return nn.Sequential(nn.Flatten(), nn.Linear(width, OWN_WIDTH), nn.ReLU())
    channels, height, width = view_shape
    layers: list[nn.Module] = []
    filters = 16
    while not layers or min(height, width) > 4:
        layers += [nn.Conv2d(channels, filters, 3, stride=2, padding=1), nn.LeakyReLU(0.2)]
        channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        filters = min(2 * filters, 64)
    flat = channels * height * width
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat, OWN_WIDTH), nn.LeakyReLU(0.2))


class TargetModel(Storable, kind="target_model"):
    def __init__(
        self, feature_width: int | None, view_shape: list[int] | None, hidden: int, classes: int
    ) -> None:
        super().__init__()
        self.standardiser = None if feature_width is None else Standardiser(feature_width)
        self.own = None if view_shape is None else own_network(view_shape)
        width = (feature_width or 0) + (0 if view_shape is None else OWN_WIDTH)
        self.head = (
            nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, classes))
            if hidden
            else nn.Linear(width, classes)
        )

    def head_input(self, rows: Rows) -> Tensor:
        parts = []
        if self.standardiser is not None:
            parts.append(self.standardiser(rows.features))
        if self.own is not None and rows.view is not None:
            parts.append(self.own(as_float(rows.view)))
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def forward(self, rows: Rows) -> Tensor:
        return self.head(self.head_input(rows))


class Predictor(Storable, kind="predictor"):
    """A trial's whole model after the frozen source: the edit, then the target model."""

    def __init__(self, edit: Storable, target: TargetModel) -> None:
        super().__init__()
        self.edit = edit
        self.target = target

    def edited(self, rows: Rows) -> Rows:
        if rows.features is None:
            return rows
        return Rows(self.edit(as_vectors(rows.features)), rows.view)

    def forward(self, rows: Rows) -> Tensor:
        return self.target(self.edited(rows))

    def representation(self, rows: Rows) -> Tensor:
        """The edited features; for a model without a source, its own network's."""
        features = self.edited(rows).features
        return self.target.head_input(rows) if features is None else features

    def head_input(self, rows: Rows) -> Tensor:
        return self.target.head_input(self.edited(rows))

    def predicted(self, rows: Rows) -> Codes:
        return in_chunks(lambda chunk: self(rows[chunk]).argmax(1), len(rows)).cpu().numpy()
