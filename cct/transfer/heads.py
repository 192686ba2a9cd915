"""A head's gradient, written out. Most of a step under autograd would be its bookkeeping."""

from collections.abc import Sequence

import torch
from torch import Tensor


def head_gradients(
    parameters: Sequence[Tensor], rows: Tensor, truth: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The weighted cross-entropy of a linear head or of one with a hidden ReLU layer.

    `truth` is (classes, rows), with each row's weight at its class. The weights sum to 1.
    """
    *first, weight, bias = parameters
    seen = torch.addmm(first[1], rows, first[0].T).relu_() if first else rows
    log_chances = torch.addmm(bias[:, None], weight, seen.T).log_softmax(0)
    slope = log_chances.exp().mul_(truth.sum(0)).sub_(truth)
    gradients = [slope @ seen, slope.sum(1)]
    if first:
        hidden_slope = (slope.T @ weight).mul_(seen.sign())
        gradients[:0] = [hidden_slope.T @ rows, hidden_slope.sum(0)]
    return -(log_chances * truth).sum(), gradients
