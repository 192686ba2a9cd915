"""The `variants` method: shrinking the feature directions in which versions of an input differ.

The versions differ only in the concept. With μ and Σ the features' mean and covariance, and D the
second moment of the differences between versions, the edit is

    x → μ + (x - μ)(Σ + λD)⁻¹Σ

which minimises the change of the features, plus λ times what is left of the differences. For a
label column, the differences are those between its values' means.
"""

from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from cct.core.labels import MISSING, pair_key
from cct.core.parameters import Parameter
from cct.methods.closed_forms import difference_spectrum, removed_shares
from cct.methods.linear import LinearErasure
from cct.methods.suppressor import BuiltInSuppressor, FitInputs
from cct.nn.pca import Whitening

STRENGTH = Parameter("strength", float, [300.0, 30.0, 3000.0], least=1e-9)
"""The values of the shrinkage strength λ that a sweep tries, a factor of ten apart.

A larger λ removes more of a concept, and changes the features more.
"""
ALL_BUT_GONE = 0.95
"""A direction shrunk by more than this share is removed wholly, or a new head would rescale it."""


def _means(rows: Tensor, groups: Tensor) -> Tensor:
    """Return, for each row, the mean of the rows in its group."""
    _, inverse, sizes = groups.unique(return_inverse=True, return_counts=True)
    sums = rows.new_zeros(len(sizes), rows.shape[1]).index_add_(0, inverse, rows)
    return (sums / sizes[:, None])[inverse]


def _differences(whitened: Tensor, name: str, given: FitInputs) -> Tensor:
    if (pairs := given.hints.measurements.get(pair_key(name))) is not None:
        pairs = pairs[:, 0].to(whitened.device)
        known = ~pairs.isnan()
        return whitened[known] - _means(whitened[known], pairs[known])
    codes = given.concepts[name].to(whitened.device)
    known = codes != MISSING
    return _means(whitened[known], codes[known]) - whitened[known].mean(0)


@dataclass(frozen=True, kw_only=True)
class FromVariants(BuiltInSuppressor[LinearErasure]):
    seeded: ClassVar[bool] = False
    searched: ClassVar[tuple[Parameter, ...]] = (STRENGTH,)

    strength: PositiveFloat = 300.0
    components: PositiveInt = 1024

    def _fit(self, given: FitInputs) -> LinearErasure:
        whitening = Whitening.fit(given.features, most=self.components, least=1)
        whitened = whitening(given.features)
        differences = (_differences(whitened, name, given).double() for name in given.concepts)
        sizes, directions = difference_spectrum(each.T @ each for each in differences)
        removed = removed_shares(sizes, self.strength)
        removed[removed > ALL_BUT_GONE] = 1
        width, spread = len(sizes), whitening.spread[:, None]
        module = LinearErasure(given.features.shape[1], width, width).to(whitened.device)
        module.whitening = whitening
        module.mean = whitening.components(given.features).mean(0)
        module.read = (directions * removed / spread).T.float()
        module.write = (directions * spread).float()
        return module
