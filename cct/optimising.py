"""The optimiser, schedule and batching that all training loops share."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

WARM_UP_SHARE = 0.1
INFERENCE_ROWS = 4096


def adam(
    parameters: Iterable[Tensor], learning_rate: float, weight_decay: float = 0.0
) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, lr=learning_rate, weight_decay=weight_decay, fused=True)


def warm_then_cosine(optimiser: torch.optim.Optimizer, steps: int) -> LambdaLR:
    warm = max(1, round(steps * WARM_UP_SHARE))

    def factor(step: int) -> float:
        if step < warm:
            return (step + 1) / warm
        return 0.5 + 0.5 * math.cos(math.pi * (step - warm) / max(1, steps - warm))

    return LambdaLR(optimiser, factor)


def shuffled_batches(rows: int, size: int, device: torch.device) -> tuple[Tensor, ...]:
    return torch.randperm(rows).to(device).split(size)


@torch.no_grad()
def in_chunks(function: Callable[[slice], Tensor], rows: int) -> Tensor:
    """Join `function` over consecutive slices, holding one slice's activations at a time."""
    first = function(slice(0, INFERENCE_ROWS))
    if rows <= INFERENCE_ROWS:
        return first
    joined = first.new_empty((rows, *first.shape[1:]))
    joined[:INFERENCE_ROWS] = first
    for start in range(INFERENCE_ROWS, rows, INFERENCE_ROWS):
        chunk = slice(start, start + INFERENCE_ROWS)
        joined[chunk] = function(chunk)
    return joined
