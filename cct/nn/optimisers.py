"""The optimisers and batching helpers that all training loops share."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.radam import radam

WARM_UP_SHARE = 0.1
"""The learning rate warms up over this share of the steps, while Adam's moments are noisy."""
INFERENCE_ROWS = 4096
"""Inference runs on this many rows at once. Fewer add overhead, and more take memory."""
CLIP_NORM = 1.0
"""Flows and VAEs clip their gradients to this usual norm, so that one bad batch does no harm."""
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
"""These are torch's defaults for Adam and RAdam."""


class Adam:
    """Runs torch's fused Adam kernel. Given `steps`, the rate warms up and then follows a cosine.

    The classes in `torch.optim` import torch's compiler when first used, which costs each worker
    1.5 CPU seconds and 140 MB. The functional kernels do not.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        learning_rate: float,
        *,
        steps: int | None = None,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        self._parameters = list(parameters)
        self._learning_rate = learning_rate
        self._steps = steps
        self._weight_decay = weight_decay
        self._clip_norm = clip_norm
        self._taken = 0
        self._state = {
            "exp_avgs": [torch.zeros_like(p) for p in self._parameters],
            "exp_avg_sqs": [torch.zeros_like(p) for p in self._parameters],
            "state_steps": [p.new_zeros((), dtype=torch.float32) for p in self._parameters],
        }

    @property
    def rate(self) -> float:
        if self._steps is None:
            return self._learning_rate
        warm = max(1, round(self._steps * WARM_UP_SHARE))
        if self._taken < warm:
            return self._learning_rate * (self._taken + 1) / warm
        angle = math.pi * (self._taken - warm) / max(1, self._steps - warm)
        return self._learning_rate * (1 + math.cos(angle)) / 2

    def descend(self, loss: Tensor) -> Tensor:
        """Take one gradient step on `loss`, and return the loss detached."""
        self.step(torch.autograd.grad(loss, self._parameters))
        return loss.detach()

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        # The fused kernel needs each gradient to have its parameter's memory layout.
        gradients = [
            gradient
            if gradient.stride() == parameter.stride()
            else torch.empty_like(parameter).copy_(gradient)
            for parameter, gradient in zip(self._parameters, gradients, strict=True)
        ]
        divisor = None
        if self._clip_norm is not None:
            whole = torch.cat([gradient.reshape(-1) for gradient in gradients])
            divisor = (torch.linalg.vector_norm(whole) / self._clip_norm).clamp_min(1)
        self._update(gradients, divisor)
        self._taken += 1

    def _update(self, gradients: list[Tensor], divisor: Tensor | None) -> None:
        adam(
            self._parameters,
            gradients,
            exp_avgs=self._state["exp_avgs"],
            exp_avg_sqs=self._state["exp_avg_sqs"],
            max_exp_avg_sqs=[],
            state_steps=self._state["state_steps"],
            fused=True,
            grad_scale=divisor,
            amsgrad=False,
            beta1=BETA1,
            beta2=BETA2,
            lr=self.rate,
            weight_decay=self._weight_decay,
            eps=EPSILON,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        return {"taken": self._taken, **self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._taken = state["taken"]
        for name, tensors in self._state.items():
            for parameter, stored in zip(tensors, state[name], strict=True):
                parameter.copy_(stored)


class RAdam(Adam):
    """Runs torch's functional RAdam (Liu et al. 2020), with `Adam`'s schedule and clipping."""

    def _update(self, gradients: list[Tensor], divisor: Tensor | None) -> None:
        if divisor is not None:
            gradients = [gradient / divisor for gradient in gradients]
        # torch reads each parameter's step count, which on a GPU would force a sync.
        steps_on_cpu = torch.full((len(gradients),), float(self._taken), device="cpu")
        radam(
            self._parameters,
            gradients,
            exp_avgs=self._state["exp_avgs"],
            exp_avg_sqs=self._state["exp_avg_sqs"],
            state_steps=list(steps_on_cpu),
            foreach=True,
            beta1=BETA1,
            beta2=BETA2,
            lr=self.rate,
            weight_decay=self._weight_decay,
            eps=EPSILON,
        )


def mean_loss(losses: Iterable[Tensor]) -> float:
    """Average the losses on their device, so that an epoch needs only one GPU sync."""
    return torch.stack(list(losses)).mean().item()


def shuffled_batches(rows: int, size: int, device: torch.device) -> tuple[Tensor, ...]:
    return torch.randperm(rows).to(device).split(size)


@torch.no_grad()
def in_chunks(function: Callable[[slice], Tensor], rows: int) -> Tensor:
    """Concatenate `function` over consecutive slices of rows, without gradients, to save memory."""
    first = function(slice(0, INFERENCE_ROWS))
    if rows <= INFERENCE_ROWS:
        return first
    joined = first.new_empty((rows, *first.shape[1:]))
    joined[:INFERENCE_ROWS] = first
    for start in range(INFERENCE_ROWS, rows, INFERENCE_ROWS):
        chunk = slice(start, start + INFERENCE_ROWS)
        joined[chunk] = function(chunk)
    return joined
