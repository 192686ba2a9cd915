"""Drawing pairs of rows that share a concept's value."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cct.labels import MISSING


class PairSampler:
    """Picks a concept evenly, then a row labelled for it, then a row with the same value."""

    def __init__(self, codes: Sequence[Tensor]) -> None:
        table = torch.stack([column.long().cpu() for column in codes])
        ordered, self._rows = table.sort(dim=1, stable=True)
        self._run_start = torch.searchsorted(ordered, ordered)
        self._run_end = torch.searchsorted(ordered, ordered, right=True)
        self._unlabelled = (ordered == MISSING).sum(1)

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The two rows of each pair, and the position of the concept that they share."""
        concepts, rows = self._rows.shape
        concept = torch.randint(concepts, (count,))
        first = _between(self._unlabelled[concept], torch.full((count,), rows))
        second = _between(self._run_start[concept, first], self._run_end[concept, first])
        return self._rows[concept, first], self._rows[concept, second], concept


def _between(low: Tensor, high: Tensor) -> Tensor:
    return low + (torch.rand(len(low), dtype=torch.float64) * (high - low)).long()
