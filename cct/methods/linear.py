"""Linear erasure in closed form: afterwards, all of a concept's values have the same mean.

`leace` (Belrose et al. 2023, arXiv:2306.03819) moves the features as little as that allows.
`splince` (Holstege et al. 2025, arXiv:2506.10703) also preserves the features' covariance with the
labels that the user wants to keep.
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from pydantic import PositiveInt
from torch import Tensor

from cct.methods.closed_forms import oblique_projection
from cct.methods.moments import RANK_TOLERANCE, basis, contrasts, labelled_sample, power
from cct.methods.suppressor import BuiltInSuppressor, FitInputs
from cct.nn.pca import Whitening
from cct.nn.standardiser import ROWS_FOR_STATISTICS
from cct.storage.storable import Storable

NARROW = 64
"""Up to this feature width, a round trip through the PCA basis is as cheap as a low-rank update."""
ROWS_AT_ONCE = 4096
"""Statistics are gathered in batches of this size, which bounds the double-precision copy."""


class LinearErasure(Storable, kind="linear_erasure"):
    """Applies a low-rank linear edit to the features' retained principal components x.

    The edit is x - (x - mean) `read`ᵀ `write`ᵀ. `read` measures the concept in x, and `write` holds
    the directions along which it is subtracted.
    """

    mean: Tensor
    read: Tensor
    write: Tensor

    def __init__(self, width: int, components: int, rank: int) -> None:
        super().__init__()
        self.whitening = Whitening(width, components)
        self.register_buffer("mean", torch.zeros(components))
        self.register_buffer("read", torch.zeros(rank, components))
        self.register_buffer("write", torch.zeros(components, rank))

    def forward(self, features: Tensor) -> Tensor:
        axes, standardiser = self.whitening.axes, self.whitening.standardiser
        if axes.shape[0] == axes.shape[1] > NARROW:  # Full PCA, so apply a low-rank update.
            read = self.read @ axes.T / standardiser.scale
            found = features @ read.T - (read @ standardiser.mean + self.read @ self.mean)
            return torch.addmm(
                features, found, self.write.T @ axes.T * standardiser.scale, alpha=-1
            )
        components = self.whitening.components(features)
        erased = components - (components - self.mean) @ self.read.T @ self.write.T
        return self.whitening.from_components(erased)


def _fitter(parts: Iterator[tuple[Tensor, Tensor]]) -> Any:
    """Gather LEACE's statistics from `parts`, which are batches of components and labels."""
    with warnings.catch_warnings(action="ignore"):  # The library uses deprecated torch.jit.
        from concept_erasure import LeaceFitter

    # `constrain_cov_trace` would blend in an orthogonal projection that does not erase the concept.
    fitter = LeaceFitter.fit(*next(parts), constrain_cov_trace=False, svd_tol=RANK_TOLERANCE)
    for components, labels in parts:
        fitter.update(components, labels)
    # Turn off the library's covariance shrinkage if it overshoots, as on nearly white features. The
    # largest variances would become the smallest or negative, and their directions not be erased.
    shrunk, sample = fitter.sigma_xx, fitter.sigma_xx_
    shrunk.diagonal().sub_(shrunk.diagonal().mean())
    fitter.shrinkage = bool((shrunk * sample).sum() > 0)
    return fitter


@dataclass(frozen=True, kw_only=True)
class LEACE(BuiltInSuppressor[LinearErasure]):
    seeded: ClassVar[bool] = False

    components: PositiveInt = 1024

    def _fit(self, given: FitInputs) -> LinearErasure:
        features, device = given.features, given.context.device
        # Drop components of almost no variance: a probe could still find a concept's traces there.
        whitening = Whitening.fit(features, most=self.components, least=1)

        def statistics(codes: Mapping[str, Tensor]) -> Any:
            rows = labelled_sample(codes, ROWS_FOR_STATISTICS)
            labels = contrasts({name: each.cpu()[rows] for name, each in codes.items()}, device)
            parts = zip(rows.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True)
            return _fitter((whitening.components(features[r]).double(), own) for r, own in parts)

        erased = statistics(given.concepts)
        write, read = self._projection(erased, statistics(given.keep) if self.needs_keep else None)
        module = LinearErasure(features.shape[1], *write.shape).to(device)
        module.whitening = whitening
        module.mean, module.read, module.write = erased.mean_x.float(), read.float(), write.float()
        return module

    def _projection(self, erased: Any, kept: Any) -> tuple[Tensor, Tensor]:
        return erased.eraser.proj_left, erased.eraser.proj_right


@dataclass(frozen=True, kw_only=True)
class SPLINCE(LEACE):
    needs_keep: ClassVar[bool] = True

    def _projection(self, erased: Any, kept: Any) -> tuple[Tensor, Tensor]:
        whiten = power(erased.sigma_xx, -0.5)
        concept, task = basis(whiten @ erased.sigma_xz), basis(whiten @ kept.sigma_xz)
        read, write = oblique_projection(concept, task)
        return power(erased.sigma_xx, 0.5) @ write, read.T @ whiten
