"""Closed-form ridge regression, for a linear head with a numeric target."""

import torch
from torch import nn

from cct.heads.head import Examples
from cct.heads.predictor import HeadModel
from cct.nn.optimisers import INFERENCE_ROWS

WIDEST = 2048
"""Wider heads are trained by Adam, since a solve's cost grows with the cube of the width."""
LEAST_PENALTY = 1e-6
"""This floor keeps the system solvable when an edit has left directions without variance."""


def has_closed_form(model: HeadModel, train: Examples) -> bool:
    is_narrow = isinstance(model.head, nn.Linear) and model.head.in_features <= WIDEST
    return is_narrow and model.own is None and train.target.is_floating_point()


@torch.no_grad()
def solve_ridge(model: HeadModel, train: Examples, weight_decay: float) -> float:
    """Set the head to the weights that Adam would converge to, and return its mean squared error.

    They minimise the weighted mean squared error plus `weight_decay` |parameters|² / 2.
    """
    head = model.head
    assert isinstance(head, nn.Linear)
    weights = torch.ones(len(train)) if train.weights is None else train.weights
    weights = (weights / weights.sum()).to(train.target.device)
    moments = head.weight.new_zeros((head.in_features + 2,) * 2, dtype=torch.float64)
    for start in range(0, len(train), INFERENCE_ROWS):
        chunk = slice(start, start + INFERENCE_ROWS)
        part = train[chunk]
        truth = part.target[:, None]
        columns = torch.cat(
            [model.head_input(part.rows), torch.ones_like(truth), truth], 1
        ).double()
        moments += columns.T @ (columns * weights[chunk, None])
    penalty = max(weight_decay / 2, LEAST_PENALTY) * torch.eye(len(moments) - 1).to(moments)
    solution = torch.linalg.solve(moments[:-1, :-1] + penalty, moments[:-1, -1])
    head.weight.copy_(solution[:-1])
    head.bias.copy_(solution[-1:])
    residual = torch.cat([solution, -solution.new_ones(1)])
    return (residual @ moments @ residual).item()
