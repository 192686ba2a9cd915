"""Linear erasure in closed form: afterwards, all of a concept's values have the same mean.

`leace` (Belrose et al. 2023, arXiv:2306.03819) moves the features as little as that allows.
`splince` (Holstege et al. 2025, arXiv:2506.10703) also keeps their covariance with what is kept.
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
"""Up to this width, two full matrix products are cheap, so the low-rank form gains nothing."""
ROWS_AT_ONCE = 4096
"""Statistics are gathered in batches of this size, which bounds the double-precision copy."""


class LinearErasure(Storable, kind="linear_erasure"):
    """Applies x - (x - mean) `read`ᵀ `write`ᵀ to the principal components that are kept."""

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
        if axes.shape[0] == axes.shape[1] > NARROW:  # No axis is dropped: a low-rank change.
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
    with warnings.catch_warnings(action="ignore"):  # Its use of torch.jit is deprecated.
        from concept_erasure import LeaceFitter

    # Holding the trace down would mix in a projection that does not erase.
    fitter = LeaceFitter.fit(*next(parts), constrain_cov_trace=False, svd_tol=RANK_TOLERANCE)
    for components, labels in parts:
        fitter.update(components, labels)
    # The covariance shrinkage has no bound. On nearly white features it overshoots, so that the
    # largest variances become the smallest or negative, and their directions are not erased.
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
        # What is left of a concept in a nearly dead channel is enough for a probe, so those go.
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
