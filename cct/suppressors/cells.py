"""Sorting rows into a few cells, each of which holds a concept's values in the same proportions.

A row is replaced by the mean of its cell c. The cells minimise

    H(kept | c)    subject to    TV(P(c | s), P(c | not s)) <= tolerance, for each value s

Rows in one cell are identical, so no later model of any kind tells s better than the cells'
counts do. A finite code is the idea of Zemel et al. 2013, and of FARE (arXiv:2210.07213). Here
the Lagrangian is minimised row by row: with a price for each value in each cell, a row's cost is
linear in its predicted probabilities of the kept labels and the concepts.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cct.context import Context
from cct.errors import InputError
from cct.optimising import in_chunks
from cct.saving.storable import Storable
from cct.suppressors.base import Suppressor, check_above_zero, check_fit_inputs, require_keep
from cct.suppressors.classifiers import Column, one_hot
from cct.suppressors.moments import labelled_sample
from cct.suppressors.pricing import cell_logits
from cct.suppressors.readers import Readers, ramps_of

SCRAMBLING = 30.0
"""Enough that a lot says nothing of its row, and too little for rounding errors to change it."""
MOST_ROWS = 30_000
CELLS_FOR_A_VALUE, MOST_CELLS = 4, 64


class CellEdit(Storable, kind="cells"):
    logits: Tensor
    scrambler: Tensor
    means: Tensor

    def __init__(self, width: int, ramps: int, hidden: int, values: list[int], cells: int) -> None:
        super().__init__()
        self.readers = Readers(width, ramps, hidden, values)
        self.register_buffer("logits", torch.zeros(sum(values), cells))
        self.register_buffer("scrambler", SCRAMBLING * torch.randn(width) / width**0.5)
        self.register_buffer("means", torch.zeros(cells, width))

    def cell(self, features: Tensor) -> Tensor:
        """Balance may need like rows shared among cells. Each row's own numbers cast its lot."""
        lot = self.readers.standardiser(features).double() @ self.scrambler.double() % 1
        chances = (self.readers(features) @ self.logits).softmax(1)
        return (chances.cumsum(1)[:, :-1] <= lot[:, None]).sum(1)

    def forward(self, features: Tensor) -> Tensor:
        return self.means[self.cell(features)]


@dataclass(frozen=True, kw_only=True)
class Cells(Suppressor):
    tolerant: ClassVar[bool] = True
    needs_keep: ClassVar[bool] = True

    tolerance: float = 0.0
    cells: int | None = None
    """By default `CELLS_FOR_A_VALUE` for each combination of the kept values."""
    hidden: int = 64
    steps: int = 500
    learning_rate: float = 1e-2
    weight_decay: float = 1e-2

    def __post_init__(self) -> None:
        check_above_zero(self, "cells", "hidden", "steps", "learning_rate")
        for name in ("tolerance", "weight_decay"):
            if not (value := getattr(self, name)) >= 0:
                raise InputError(f"{name} is {value}; it must be 0 or more.")

    def fit(
        self,
        features: Tensor,
        concepts: Mapping[str, Tensor],
        *,
        keep: Mapping[str, Tensor] | None = None,
        reference: Mapping[str, int] | None = None,
        context: Context | None = None,
    ) -> CellEdit:
        context, keep = context or Context(device=features.device), require_keep(keep, "cells")
        check_fit_inputs(features, {**concepts, **keep})
        rows = labelled_sample({**concepts, **keep}, MOST_ROWS)
        features = features.detach()[rows].float().to(context.device)
        kept, erased = (
            [Column(codes.cpu()[rows], context.device) for codes in each.values()]
            for each in (keep, concepts)
        )
        sizes, values = [c.values for c in kept], [c.values for c in (*kept, *erased)]
        count = self.cells or max(min(CELLS_FOR_A_VALUE * math.prod(sizes), MOST_CELLS), *sizes)
        ramped, ends = ramps_of(features)
        with context.seeded():
            module = CellEdit(features.shape[1], len(ramped), self.hidden, values, count)
            module.readers.ramped, module.readers.ends = ramped, ends
            held_out = module.to(context.device).readers.fit(
                features,
                [*kept, *erased],
                self.steps,
                self.learning_rate,
                self.weight_decay,
                context,
            )
            parts = held_out.tensor_split([sum(sizes)], dim=1)
            module.logits = cell_logits(parts[0], parts[1], erased, count, self.tolerance)
        cells = in_chunks(lambda chunk: module.cell(features[chunk]), len(features))
        members = one_hot(cells, count)
        filled = members.sum(0)[:, None]
        means = members.T @ features / filled.clamp_min(1)
        # A new row may land in a cell that no row here did. It joins the largest.
        module.means = means.where(filled > 0, means[filled.argmax()])
        return module.freeze()
