"""Decorrelating concepts from the class, so that an edit fitted on biased rows keeps the class.

Least squares splits the features' means into a class effect and concept effects. Each row's
class effect is then replaced by that of a random other row.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from cct.core.labels import MISSING
from cct.methods.moments import contrasts

RIDGE = 1e-2
"""If a concept is collinear with the class, this small penalty splits their effect evenly."""


def untied(
    features: Tensor, target: Tensor, concepts: Mapping[str, Tensor]
) -> tuple[Tensor, Tensor]:
    """Return the features with shuffled class effects, and the permutation that was used.

    Every row must have a class.
    """
    classes = contrasts({"": target}, features.device)
    labelled = {name: codes for name, codes in concepts.items() if (codes != MISSING).any()}
    design = torch.cat([classes, contrasts(labelled, features.device)], dim=1)
    gram = design.T @ design + RIDGE * torch.eye(design.shape[1], device=features.device)
    moments = (design.float().T @ (features - features.mean(0))).double()
    effects = torch.linalg.solve(gram, moments)[: classes.shape[1]].float()
    donors = torch.randperm(len(target), generator=torch.Generator().manual_seed(0))
    return features + (classes[donors] - classes).float() @ effects, donors
