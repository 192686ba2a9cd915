"""Drawing pairs of rows that share a concept's value."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cct.core.labels import MISSING


def _pairing_codes(labels: Tensor) -> tuple[Tensor, Tensor]:
    """Code the labels as integers. Return each row's code, and the code of rows to pair it with.

    The two are equal, unless a continuous value occurs only once. Then the nearest value is taken.
    """
    labels = labels.cpu()
    if not labels.is_floating_point():
        return labels.long(), labels.long()
    from scipy.spatial import KDTree  # Only continuous concepts pay for this slow import.

    known = labels.isfinite().all(1)
    distinct, found, counts = labels[known].unique(dim=0, return_inverse=True, return_counts=True)
    points = (distinct / distinct.std(0).clamp_min(1e-12)).numpy()
    nearest = torch.from_numpy(KDTree(points).query(points, k=2)[1][:, 1])
    codes, partners = torch.full((2, len(labels)), MISSING)
    codes[known], partners[known] = found, found.where(counts[found] > 1, nearest[found])
    return codes, partners


class PairSampler:
    """Samples a concept uniformly, then a labelled row, then another row with the same label.

    A concept's labels are integer codes, or measurements of shape (rows, columns).
    """

    def __init__(self, labels: Sequence[Tensor]) -> None:
        codes, partners = map(torch.stack, zip(*map(_pairing_codes, labels), strict=True))
        ordered, self._rows = codes.sort(dim=1, stable=True)
        wanted = partners.gather(1, self._rows)
        self._run_start = torch.searchsorted(ordered, wanted)
        self._run_end = torch.searchsorted(ordered, wanted, right=True)
        self._unlabelled = (ordered == MISSING).sum(1)
        # Continuous values rarely repeat, so a row would often be paired with itself.
        is_measured = torch.tensor([column.is_floating_point() for column in labels])
        self._skips_itself = is_measured[:, None] & (ordered == wanted)

    def draw(self, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return both row indices of each pair, and the index of the concept that they share."""
        concepts, rows = self._rows.shape
        concept = torch.randint(concepts, (count,))
        first = _between(self._unlabelled[concept], torch.full((count,), rows))
        skips = self._skips_itself[concept, first]
        second = _between(
            self._run_start[concept, first], self._run_end[concept, first] - skips.long()
        )
        second += skips & (second >= first)
        return self._rows[concept, first], self._rows[concept, second], concept


def _between(low: Tensor, high: Tensor) -> Tensor:
    return low + (torch.rand(len(low), dtype=torch.float64) * (high - low)).long()
