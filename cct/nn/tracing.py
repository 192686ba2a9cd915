"""Helpers for modules that must also run while torch traces them for export.

A traced graph cannot branch on values, and `len(rows)` would fix its batch size: write
`rows.shape[0]`.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from cct.core.errors import not_finite


def is_tracing() -> bool:
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def finite(values: Tensor) -> Tensor:
    """Return `values`, or raise if any is not finite: `argmax` would turn NaN into a class."""
    if not is_tracing() and not values.isfinite().all():
        raise not_finite()
    return values


@contextmanager
def tracer_stack_kept() -> Iterator[None]:
    """Restore the module stack of `torch.export`, which a caught exception leaves too deep."""
    from torch.fx.experimental.proxy_tensor import get_proxy_mode  # This import is slow.

    stack = getattr(getattr(get_proxy_mode(), "tracer", None), "module_stack", {})
    depth = len(stack)
    yield
    while len(stack) > depth:
        stack.popitem()


def are_same(size: int, other: int) -> bool:
    """Compare two sizes by their symbols. While tracing, `==` would force them to be equal."""
    return str(size) == str(other)
