"""Running half-precision models on CPUs, many of which multiply such matrices very slowly."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

HALF = (torch.float16, torch.bfloat16)
_PRODUCTS = (
    nn.functional.linear,
    nn.functional.conv2d,
    nn.functional.scaled_dot_product_attention,
    torch.addmm,
    torch.matmul,
)


def _widened(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.dtype in HALF else value


class FullPrecisionProducts(TorchFunctionMode):
    """Multiplies in float32 and rounds the result, as a GPU does. The weights stay in half."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _PRODUCTS or not args or args[0].dtype not in HALF:
            return func(*args, **kwargs)
        widened = {name: _widened(value) for name, value in kwargs.items()}
        return func(*map(_widened, args), **widened).to(args[0].dtype)
