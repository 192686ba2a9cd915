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
from cct.optimising import Adam, in_chunks
from cct.saving.storable import Storable
from cct.suppressors.base import Suppressor, check_above_zero, check_fit_inputs, require_keep
from cct.suppressors.classifiers import Column, one_hot
from cct.suppressors.moments import labelled_sample
from cct.suppressors.readers import Readers, ramps_of

MOST_ROWS = 30_000
CELLS_FOR_A_VALUE, MOST_CELLS = 4, 64
ROUNDS, FREE_ROUNDS = 400, 20
TEMPERATURES = (0.03, 0.003)
PRICE_RATE = 0.03
ROWS_FOR_A_FULL_SAY = 50
"""In each cell. A rarer value's counts are mostly noise, so its prices are held back."""


class CellEdit(Storable, kind="cells"):
    costs: Tensor
    means: Tensor

    def __init__(self, width: int, ramps: int, hidden: int, values: list[int], cells: int) -> None:
        super().__init__()
        self.readers = Readers(width, ramps, hidden, values)
        self.register_buffer("costs", torch.zeros(sum(values), cells))
        self.register_buffer("means", torch.zeros(cells, width))

    def cell(self, features: Tensor) -> Tensor:
        return (self.readers(features) @ self.costs).argmin(1)

    def forward(self, features: Tensor) -> Tensor:
        return self.means[self.cell(features)]


def _against_the_rest(column: Column) -> Tensor:
    """From one-hot codes to weights whose mean in a cell is P(cell | s) - P(cell | not s)."""
    same = torch.eye(column.values, device=column.shares.device)
    return same / column.shares - (1 - same) / (1 - column.shares)


def _spread_out(rows: Tensor, count: int) -> Tensor:
    """Starting centres, as k-means++ draws them."""
    rows = rows.cpu()
    chosen, distances = [], torch.ones(len(rows))
    for _ in range(count):
        chosen.append(rows[(distances + 1e-12).multinomial(1)[0]])
        distances = distances.minimum((rows - chosen[-1]).square().sum(1))
    return torch.stack(chosen)


def cell_costs(
    kept: Tensor, erased: Tensor, columns: list[Column], cells: int, tolerance: float
) -> Tensor:
    """From the probabilities `kept` and `erased`, side by side, to the cost of each cell."""
    contrast = torch.block_diag(*map(_against_the_rest, columns))
    truths = [one_hot(column.codes, column.values) for column in columns]
    counted = torch.cat([truth / truth.sum() for truth in truths], dim=1) @ contrast
    # Scaled so that a step in any price moves the costs alike.
    scale = torch.cat([c.shares * (1 - c.shares) / c.values for c in columns])[:, None]
    doubt = cells * ROWS_FOR_A_FULL_SAY / torch.cat([truth.sum(0) for truth in truths])[:, None]
    both, centres = torch.cat([kept, erased], dim=1), _spread_out(kept, cells).to(kept.device)
    prices = kept.new_zeros(len(contrast), cells, requires_grad=True)
    optimiser = Adam([prices], PRICE_RATE, steps=ROUNDS)

    def costs() -> Tensor:
        return torch.cat(
            [-centres.clamp_min(1e-3).log().T, contrast @ (4 * scale * prices.detach())]
        )

    first, last = TEMPERATURES
    for number in range(-FREE_ROUNDS, ROUNDS):
        temperature = first * (last / first) ** max(0, number / ROUNDS)
        members = (costs().T @ both.T / -temperature).softmax(0)
        if number < ROUNDS / 2:
            centres = (members @ kept + centres) / (members.sum(1, keepdim=True) + 1)
        if number >= 0:
            gain = (prices * (members @ counted).T).sum()
            allowed = 2 * tolerance * prices.abs().amax(1).sum()
            optimiser.descend(allowed - gain + 0.01 * (doubt.square() * prices.square()).sum())
    return costs()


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
            module.costs = cell_costs(parts[0], parts[1], erased, count, self.tolerance)
        cells = in_chunks(lambda chunk: module.cell(features[chunk]), len(features))
        members = one_hot(cells, count)
        filled = members.sum(0)[:, None]
        means = members.T @ features / filled.clamp_min(1)
        # A new row may land in a cell that no row here did. It joins the largest.
        module.means = means.where(filled > 0, means[filled.argmax()])
        return module.freeze()
