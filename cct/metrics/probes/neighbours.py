"""The nearest-neighbour probe. One search serves every concept."""

import numpy as np
import torch
from torch import Tensor

from cct.core.labels import Codes
from cct.metrics.probes.folds import FOLDS, CrossFit
from cct.nn.standardiser import Standardiser

NEIGHBOURS = 20
"""This many neighbours vote. Fewer are noisy, and more blur small clusters."""
MOST_COLUMNS = 256
"""Wider features are randomly projected to this width for speed, which nearly keeps distances."""
ROWS_AT_ONCE = 512
"""Distances are computed for this many query rows at once, which bounds their memory."""


def neighbour_guesses(features: Tensor, fit: CrossFit, seed: int) -> Codes:
    """Predict each concept for each row out of fold. Neighbours' votes weigh 1 / distance²."""
    points = _points(features, seed)
    strata = np.zeros_like(fit.fold) if fit.within is None else fit.within
    guesses = np.zeros_like(fit.codes)
    for fold in range(FOLDS):
        for stratum in np.unique(strata[fit.fold == fold]):
            queries, references = (
                np.flatnonzero(side & (strata == stratum))
                for side in (fit.fold == fold, fit.fold != fold)
            )
            if len(references):
                nearest, closeness = _search(points[queries], points[references])
                voters = references[nearest]
                for concept, codes in enumerate(fit.codes):
                    votes = closeness * fit.weights[fold, concept, voters]
                    guesses[concept, queries] = _elect(codes[voters].clip(min=0), votes)
    return guesses


def _points(features: Tensor, seed: int) -> Tensor:
    width = features.shape[1]
    points = Standardiser(width).fit(features)(features)
    if width > MOST_COLUMNS:
        directions = torch.randn(width, MOST_COLUMNS, generator=torch.Generator().manual_seed(seed))
        points = points @ directions.to(points.device) / MOST_COLUMNS**0.5
    return points.cpu()


def _search(queries: Tensor, references: Tensor) -> tuple[Codes, np.ndarray]:
    lengths, count = references.square().sum(1), min(NEIGHBOURS, len(references))
    found = [
        torch.addmm(lengths, chunk, references.T, alpha=-2).topk(count, largest=False)
        for chunk in queries.split(ROWS_AT_ONCE)
    ]
    squared = torch.cat([each.values for each in found]) + queries.square().sum(1, keepdim=True)
    closeness = 1 / squared.clamp_min(1e-4)
    return torch.cat([each.indices for each in found]).numpy(), closeness.numpy()


def _elect(choices: Codes, votes: np.ndarray) -> Codes:
    rows, values = len(choices), int(choices.max()) + 1
    cells = np.arange(rows)[:, None] * values + choices
    return np.bincount(cells.ravel(), votes.ravel(), rows * values).reshape(rows, -1).argmax(1)
