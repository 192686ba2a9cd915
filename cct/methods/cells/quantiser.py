"""Grouping rows into a few clusters ("cells"), each with the same mix of a concept's values.

A row is replaced by the mean of its cell c. With `kept` for the labels to preserve, cells minimise

    H(kept | c)    subject to    TV(P(c | s), P(c | not s)) <= tolerance, for each value s

Rows in one cell are identical, so no later model can predict s better than the cells'
counts allow. A finite code is the idea of Zemel et al. 2013, and of FARE (arXiv:2210.07213). Here
the Lagrangian is minimised row by row: with a multiplier for each value in each cell, a row's cost
is linear in its predicted probabilities of the kept labels and the concepts.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from cct.methods.cells.label_models import LabelModels, ramps_of
from cct.methods.cells.prices import cell_logits
from cct.methods.classifiers import Column, one_hot
from cct.methods.moments import labelled_sample
from cct.methods.suppressor import BuiltInSuppressor, FitInputs
from cct.nn.devices import noise_like
from cct.nn.optimisers import in_chunks
from cct.nn.tracing import finite
from cct.storage.storable import Storable

HASH_SCALE = 30.0
"""The scale of the random projection whose fractional part is a row's tie-breaking hash.

A smaller scale would make the hash predictable. With a larger one, rounding would change it.
"""
MOST_ROWS = 30_000
"""The fit uses about this many rows at most, because every solver step reads all of them.

More rows would even out the clusters' mix of groups better.
"""
CELLS_FOR_A_VALUE, MOST_CELLS = 4, 64
"""By default there are four clusters for each class, up to 64.

More preserve finer predictions, but leave fewer rows with which to balance each.
"""


class CellEdit(Storable, kind="cells"):
    logits: Tensor
    scrambler: Tensor
    means: Tensor

    def __init__(self, width: int, ramps: int, hidden: int, values: list[int], cells: int) -> None:
        super().__init__()
        self.readers = LabelModels(width, ramps, hidden, values)
        self.register_buffer("logits", torch.zeros(sum(values), cells))
        self.register_buffer("scrambler", HASH_SCALE * torch.randn(width) / width**0.5)
        self.register_buffer("means", torch.zeros(cells, width))

    def cell(self, features: Tensor) -> Tensor:
        """Assign each row to a cluster, breaking ties by a hash of its features."""
        hashed = self.readers.standardiser(features).double() @ self.scrambler.double() % 1
        chances = (self.readers(features) @ self.logits).softmax(1)
        return (finite(chances).cumsum(1)[:, :-1] <= finite(hashed)[:, None]).sum(1)

    def forward(self, features: Tensor) -> Tensor:
        return self.means[self.cell(features)]

    def redraw(self) -> None:
        """Draw a new tie-breaking hash, to reveal which predictions depend on chance."""
        self.scrambler = HASH_SCALE * noise_like(self.scrambler) / len(self.scrambler) ** 0.5


@dataclass(frozen=True, kw_only=True)
class Cells(BuiltInSuppressor[CellEdit]):
    fit_seconds: ClassVar[float] = 3
    tolerant: ClassVar[bool] = True
    needs_keep: ClassVar[bool] = True
    learns_the_task: ClassVar[bool] = True

    tolerance: NonNegativeFloat = 0.0
    cells: PositiveInt | None = None
    """The number of clusters. By default it grows with the number of classes to preserve."""
    hidden: PositiveInt = 64
    steps: PositiveInt = 500
    learning_rate: PositiveFloat = 1e-2
    weight_decay: NonNegativeFloat = 1e-2

    def _fit(self, given: FitInputs) -> CellEdit:
        features, concepts, keep, _, context, _ = given
        rows = labelled_sample({**concepts, **keep}, MOST_ROWS)
        features = features[rows]
        kept, erased = (
            [Column(codes.cpu()[rows], context.device) for codes in each.values()]
            for each in (keep, concepts)
        )
        sizes, values = [c.values for c in kept], [c.values for c in (*kept, *erased)]
        count = self.cells or max(min(CELLS_FOR_A_VALUE * math.prod(sizes), MOST_CELLS), *sizes)
        ramped, ends = ramps_of(features)
        module = CellEdit(features.shape[1], len(ramped), self.hidden, values, count)
        module.readers.ramped, module.readers.ends = ramped, ends
        held_out = module.to(context.device).readers.fit(
            features, [*kept, *erased], self.steps, self.learning_rate, self.weight_decay, context
        )
        parts = held_out.tensor_split([sum(sizes)], dim=1)
        module.logits = cell_logits(parts[0], parts[1], erased, count, self.tolerance)
        cells = in_chunks(lambda chunk: module.cell(features[chunk]), len(features))
        members = one_hot(cells, count)
        filled = members.sum(0)[:, None]
        means = members.T @ features / filled.clamp_min(1)
        # A new row may land in a cluster that is empty here, so those get the largest one's mean.
        module.means = means.where(filled > 0, means[filled.argmax()])
        return module
