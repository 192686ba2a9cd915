"""One number for each row, such as whether the model got it right."""

from dataclasses import dataclass

import numpy as np

from cct.core.labels import MISSING, Codes
from cct.metrics.bootstrap import Draws, Resampler, ratio
from cct.metrics.intervals.means import MeanAccuracy


@dataclass(frozen=True)
class RowValues:
    values: np.ndarray
    """NaN marks a row that does not count."""
    units: Codes
    resampler: Resampler

    def mean(self) -> Draws:
        cells, count = np.where(np.isnan(self.values), MISSING, 0), self.resampler.counts
        return ratio(count(cells, (1,), self.values.astype(float)), count(cells, (1,)))[:, 0]

    def as_share(self) -> MeanAccuracy:
        """Estimate a proportion without the bootstrap, whose interval collapses if rows agree."""
        known = ~np.isnan(self.values)
        everyone = np.zeros(known.sum(), np.int64)
        weights = self.resampler.sample_weights[known]
        return MeanAccuracy(self.values[known] > 0, [everyone], self.units[known], weights)
