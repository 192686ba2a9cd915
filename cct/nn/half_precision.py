"""Multiplying matrices in the precision that is quickest on this CPU."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

HALF = (torch.float16, torch.bfloat16)
_PRODUCTS = (
    nn.functional.linear,
    nn.functional.conv2d,
    nn.functional.scaled_dot_product_attention,
    torch.addmm,
    torch.matmul,
)


def has_quick_bfloat16(device: torch.device) -> bool:
    """Tell whether the device is a CPU with instructions for bfloat16. Other CPUs emulate it."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class _Products(TorchFunctionMode):
    """Computes some products in `dtype`, and converts each result to the type of its input."""

    dtype: torch.dtype

    def applies_to(self, operands: tuple[Any, ...]) -> bool:
        raise NotImplementedError

    def _converted(self, operand: Tensor) -> Tensor:
        return operand.to(self.dtype) if operand.is_floating_point() else operand

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _PRODUCTS or not args or not self.applies_to(args):
            return func(*args, **kwargs)
        converted, named = tree_map_only(Tensor, self._converted, (args, kwargs))
        return func(*converted, **named).to(args[0].dtype)


class FullPrecisionProducts(_Products):
    """Runs a half-precision model's products in float32, which most CPUs do far more quickly."""

    dtype = torch.float32

    def applies_to(self, operands: tuple[Any, ...]) -> bool:
        return operands[0].dtype in HALF


class Bfloat16Products(_Products):
    """Runs the products with the given weights in bfloat16.

    Unlike `torch.autocast`, it leaves the model's output layer alone. That matters because GPT-2's
    logits are near -100, where bfloat16 has steps of 0.5.
    """

    dtype = torch.bfloat16

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self._weights = {id(each): each for each in weights}

    def applies_to(self, operands: tuple[Any, ...]) -> bool:
        return any(id(each) in self._weights for each in operands)
