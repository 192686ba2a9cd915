"""Features that stay memory-mapped, and are edited one batch at a time.

This saves memory in every worker. On 100,000 rows of 1,024 features, a head's fit needs 12 MB more
than its input instead of 740 MB, and takes 10.7 CPU seconds instead of 7.4.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cct.nn.optimisers import in_chunks

COPIED_NUMBERS = 2**25
"""Features with up to this many numbers (128 MB) are edited once and copied, which is faster."""


@dataclass(frozen=True)
class LazyFeatures:
    """Stands in for a tensor of edited features. It supports `len`, `shape` and row indexing."""

    parts: Sequence[Tensor]
    edit: Callable[[Tensor], Tensor]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self[:1].shape[1]

    def __getitem__(self, index: slice | Tensor) -> Tensor:
        rows = torch.arange(len(self))[index] if isinstance(index, slice) else index
        return in_chunks(lambda chunk: self.edit(self._gathered(rows[chunk])), len(rows))

    def _gathered(self, rows: Tensor) -> Tensor:
        first = self.parts[0]
        if len(self.parts) == 1:
            return first.index_select(0, rows)
        found, start = first.new_empty((len(rows), *first.shape[1:])), 0
        for part in self.parts:
            positions = ((rows >= start) & (rows < start + len(part))).nonzero()[:, 0]
            found.index_copy_(0, positions, part.index_select(0, rows[positions] - start))
            start += len(part)
        return found
