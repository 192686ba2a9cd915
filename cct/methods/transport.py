"""Optimal transport between Gaussians, one for each of a concept's values.

A row whose value is predicted to be v moves from N(m_v, S_v) to a common N(m, S) by

    x -> m + A_v (x - m_v),    A_v = S_v^(-1/2) (S_v^(1/2) S S_v^(1/2))^(1/2) S_v^(-1/2)

The groups then have the same mean and covariance. What still tells them apart lies mostly in the
components of low variance, so only the leading components are kept.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from cct.core.labels import MISSING
from cct.methods.classifiers import Column
from cct.methods.moments import basis, contrasts, labelled_sample, power
from cct.methods.suppressor import BuiltInSuppressor, FitInputs, reference_code
from cct.nn.optimisers import Adam
from cct.nn.pca import Whitening
from cct.nn.standardiser import ROWS_FOR_STATISTICS, principal_axes
from cct.nn.tracing import finite, is_tracing
from cct.storage.storable import Storable

BARYCENTRE_STEPS = 5
"""The Wasserstein barycentre gets this many fixed-point iterations.

They converge fast, and each costs several eigendecompositions.
"""
RIDGE = 1e-4
"""This share of the mean variance is added to each covariance, so that it can be inverted."""
HIDDEN, BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 64, 128, 1e-2, 1e-3
"""The concept classifier is small and trains at a high rate, so that a fit stays quick.

Changing its width breaks saved models.
"""
PASSES, STEP_RANGE = 10, (100, 800)
"""The classifier makes `PASSES` over the rows, within `STEP_RANGE` steps.

Fewer steps would underfit a small data set, and more would slow down a large one.
"""


class _Transport(nn.Module):
    """Predicts each row's value of one concept, and applies that value's affine map."""

    maps: Tensor
    shifts: Tensor

    def __init__(self, width: int, values: int) -> None:
        super().__init__()
        self.classifier = nn.Sequential(
            nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, values)
        )
        self.register_buffer("maps", torch.zeros(values, width, width))
        self.register_buffer("shifts", torch.zeros(values, width))

    def forward(self, rows: Tensor, unmoved: Tensor) -> Tensor:
        predicted, moved = finite(self.classifier(unmoved)).argmax(1), torch.empty_like(rows)
        if is_tracing():
            # A traced graph cannot select rows by value, so it applies every map to every row.
            is_chosen = predicted[:, None] == torch.arange(len(self.maps), device=rows.device)
            by_value = rows[None] @ self.maps + self.shifts[:, None]
            return (by_value * is_chosen.T[..., None]).sum(0)
        for value in predicted.unique().tolist():
            chosen = predicted == value
            moved[chosen] = torch.addmm(self.shifts[value], rows[chosen], self.maps[value])
        return moved


class GaussianTransport(Storable, kind="transport"):
    mean: Tensor
    kept: Tensor

    def __init__(self, width: int, components: int, values: list[int], kept: int) -> None:
        super().__init__()
        self.whitening = Whitening(width, components)
        self.moves = nn.ModuleList(_Transport(components, count) for count in values)
        self.register_buffer("mean", torch.zeros(components))
        self.register_buffer("kept", torch.zeros(components, kept))

    def forward(self, features: Tensor) -> Tensor:
        moved = self.whitening.components(features)
        unmoved = self.whitening.softly_scaled(moved)
        for move in self.moves:
            moved = move(moved, unmoved)
        return self.whitening.from_components(
            self.mean + (moved - self.mean) @ self.kept @ self.kept.T
        )


def barycentre(covariances: Tensor, shares: Tensor) -> Tensor:
    """Return the Wasserstein barycentre of centred Gaussians (Álvarez-Esteban et al. 2016)."""
    mean = torch.einsum("v,vij->ij", shares, covariances)
    for _ in range(BARYCENTRE_STEPS):
        root, inverse_root = power(mean, 0.5), power(mean, -0.5)
        average = torch.einsum("v,vij->ij", shares, power(root @ covariances @ root, 0.5))
        mean = inverse_root @ average @ average @ inverse_root
    return mean


def transport_maps(covariances: Tensor, goal: Tensor) -> Tensor:
    root, inverse_root = power(covariances, 0.5), power(covariances, -0.5)
    return inverse_root @ power(root @ goal @ root, 0.5) @ inverse_root


def _train(classifier: nn.Module, rows: Tensor, codes: Tensor) -> None:
    steps = min(max(PASSES * len(rows) // BATCH_SIZE, STEP_RANGE[0]), STEP_RANGE[1])
    optimiser = Adam(classifier.parameters(), LEARNING_RATE, steps=steps, weight_decay=WEIGHT_DECAY)
    for batch in torch.randint(len(rows), (steps, BATCH_SIZE)).to(rows.device):
        optimiser.descend(nn.functional.cross_entropy(classifier(rows[batch]), codes[batch]))
    classifier.requires_grad_(False)


@dataclass(frozen=True, kw_only=True)
class Transport(BuiltInSuppressor[GaussianTransport]):
    components: PositiveInt = 192
    kept: PositiveInt = 48
    shrinkage: NonNegativeFloat = 0.25
    """Shrinks each group's covariance towards the pooled covariance.

    The pooled covariance counts as this many extra rows for each feature dimension.
    """
    to: Literal["barycentre", "reference"] = "barycentre"

    def _fit(self, given: FitInputs) -> GaussianTransport:
        features, concepts, keep, reference, context, _ = given
        rows = labelled_sample({**concepts, **keep}, ROWS_FOR_STATISTICS)
        features = features[rows]
        whitening = Whitening.fit(features, most=self.components, least=1)
        moved = whitening.components(features)
        unmoved, moves = whitening.softly_scaled(moved), []
        for name, all_codes in concepts.items():
            codes = all_codes.cpu()[rows]
            goal = self._goal(name, codes, reference)
            moves.append(self._move(moved, unmoved, Column(codes, context.device), goal))
            moved = moves[-1](moved, unmoved)
        mean = moved.mean(0)
        kept = self._kept(moved - mean, {name: codes.cpu()[rows] for name, codes in keep.items()})
        values = [len(move.maps) for move in moves]
        module = GaussianTransport(features.shape[1], len(mean), values, kept.shape[1])
        module.whitening, module.moves = whitening, nn.ModuleList(moves)
        module.mean, module.kept = mean, kept
        return module

    def _goal(self, name: str, codes: Tensor, reference: Mapping[str, int]) -> int | None:
        """Return the index of the group that all rows move to, or None for the barycentre."""
        if self.to == "barycentre":
            return None
        values: list[int] = codes[codes != MISSING].unique().tolist()
        return values.index(reference_code(name, codes, reference))

    def _move(self, rows: Tensor, unmoved: Tensor, column: Column, goal: int | None) -> _Transport:
        width, labelled = rows.shape[1], column.codes != MISSING
        move = _Transport(width, column.values).to(rows.device)
        _train(move.classifier, unmoved[labelled], column.codes[labelled])
        groups = [rows[column.codes == value].double() for value in range(column.values)]
        means, shares = torch.stack([group.mean(0) for group in groups]), column.shares.double()
        scatters = torch.stack([(g - g.mean(0)).T @ (g - g.mean(0)) for g in groups])
        pooled = scatters.sum(0) / labelled.sum()
        prior, sizes = self.shrinkage * width, shares * labelled.sum()
        ridge = RIDGE * pooled.diagonal().mean().clamp_min(1e-6)
        covariances = (scatters + prior * pooled) / (sizes + prior)[:, None, None]
        covariances += ridge * torch.eye(width, device=rows.device)
        mean = shares @ means if goal is None else means[goal]
        spread = barycentre(covariances, shares) if goal is None else covariances[goal]
        maps = transport_maps(covariances, spread)
        move.maps = maps.float().contiguous()
        move.shifts = (mean - (means[:, None] @ maps)[:, 0]).float()
        return move

    def _kept(self, centred: Tensor, keep: Mapping[str, Tensor]) -> Tensor:
        """Return a basis of the leading principal axes and the `keep` labels' mean differences."""
        directions = principal_axes(centred)[1][:, : self.kept].double()
        if keep:
            means = centred.double().T @ contrasts(keep, centred.device)
            directions = torch.cat([directions, basis(means)], dim=1)
        # A reloaded model's tensors are contiguous, and other strides would round differently.
        return basis(directions).float().contiguous()
