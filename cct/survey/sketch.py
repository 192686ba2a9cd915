"""Reduces a layer's features by PCA, so that closed-form fits on them take milliseconds."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.core.labels import MISSING, Codes
from cct.nn.optimisers import in_chunks
from cct.nn.standardiser import Standardiser, as_vectors, spaced_sample

Matrix = NDArray[np.float64]

MOST_ROWS = 6000
"""How many rows are sampled from a split. An accuracy's standard error is then below 0.007."""
AXES_ROWS = 1500
"""How many rows of each split fit the PCA. These rows are at full width, so more cost memory."""
COMPONENTS = 96
"""How many principal components are kept. Fewer can miss a faint concept; more slow each fit."""
LEAST_SINGULAR_VALUE = 1e-3
"""Components below this share of the largest singular value are dropped as numerical noise."""
RIDGE = 0.02
"""The share of the mean variance that is added to a covariance's diagonal to keep it invertible."""


def sampled(rows: int) -> Codes:
    """Draw sorted row indices at random, since a fixed stride could match a pattern in the data."""
    return np.sort(np.random.default_rng(0).permutation(rows)[:MOST_ROWS])


@dataclass(frozen=True)
class Sketch:
    """Projects standardised features onto their leading principal components, without whitening."""

    standardiser: Standardiser
    axes: Tensor

    @classmethod
    def fit(cls, *parts: Tensor) -> "Sketch":
        """Fit a randomised PCA. It uses torch's global generator, which the caller must seed."""
        rows = torch.cat([as_vectors(spaced_sample(part, AXES_ROWS)) for part in parts])
        standardiser = Standardiser(rows.shape[1]).fit(rows)
        _, sizes, axes = torch.svd_lowrank(standardiser(rows), min(COMPONENTS, *rows.shape))
        rank = int((sizes > LEAST_SINGULAR_VALUE * sizes[0]).sum())
        return cls(standardiser, axes[:, : max(1, rank)])

    def __call__(self, layer: Tensor, rows: Codes | None = None) -> Matrix:
        chosen = torch.arange(len(layer)) if rows is None else torch.from_numpy(rows)
        components = in_chunks(
            lambda chunk: self.standardiser(as_vectors(layer[chosen[chunk]])) @ self.axes,
            len(chosen),
        )
        return components.double().numpy()


def with_ridge(covariance: Matrix, share: float = RIDGE) -> Matrix:
    size = max(float(covariance.diagonal().mean()), 1e-12)
    return covariance + share * size * np.eye(len(covariance))


def means_by_value(rows: Matrix, codes: Codes, values: int) -> tuple[Matrix, Codes]:
    """Return the mean row and the row count for each label value. An absent value has mean 0."""
    members = (codes[:, None] == np.arange(values)).astype(np.float64)
    counts = members.sum(0)
    return members.T @ rows / counts.clip(min=1)[:, None], counts.astype(np.int64)


@dataclass(frozen=True)
class Discriminant:
    """Linear discriminant analysis, with equal priors for all classes."""

    weights: Matrix
    offsets: Matrix

    @classmethod
    def fit(cls, rows: Matrix, codes: Codes, values: int, ridge: float = RIDGE) -> "Discriminant":
        rows, codes = rows[codes != MISSING], codes[codes != MISSING]
        means, counts = means_by_value(rows, codes, values)
        within = rows - means[codes]
        return cls.of(means, with_ridge(within.T @ within / max(1, len(rows)), ridge), counts > 0)

    @classmethod
    def of(cls, means: Matrix, covariance: Matrix, occurs: NDArray[np.bool_]) -> "Discriminant":
        weights = np.linalg.solve(covariance, means.T).astype(np.float64)
        return cls(weights, np.where(occurs, -(means.T * weights).sum(0) / 2, -np.inf))

    def scores(self, rows: Matrix) -> Matrix:
        return rows @ self.weights + self.offsets

    def __call__(self, rows: Matrix) -> Codes:
        return self.scores(rows).argmax(1)
