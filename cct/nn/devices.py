"""Choosing a GPU, making its arithmetic reproducible, and classifying CUDA errors."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from cct.core.errors import InputError

CONTEXT_BYTES = 600 * 2**20
"""An allowance for each process's CUDA context, which torch's memory limit does not count."""
_OUT_OF_MEMORY = re.compile(
    r"CUDA error: out of memory|CU(BLAS|DNN|SOLVER)_STATUS_\w*ALLOC\w*_FAILED"
    r"|CUBLAS_STATUS_NOT_INITIALIZED"
)
_CARD_ERROR = re.compile(r"CUDA error|CU(BLAS|DNN)_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)")


def has_kernels(capability: tuple[int, int], built_for: list[str]) -> bool:
    """Tell whether torch, built for these architectures, runs on a GPU of this capability.

    Machine code (`sm`) runs on later GPUs of the same major version, and PTX (`compute`) on all
    later GPUs.
    """
    matches = [re.fullmatch(r"(\w+)_(\d+)(\d)[a-z]?", name) for name in built_for]
    builds = [(match[1], (int(match[2]), int(match[3]))) for match in matches if match]
    return not builds or any(
        version <= capability and (kind == "compute" or version[0] == capability[0])
        for kind, version in builds
    )


def usable_cards() -> list[int]:
    """Return the indices of the visible GPUs that this build of torch has kernels for."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [
        card
        for card in cards
        if has_kernels(torch.cuda.get_device_capability(card), torch.cuda.get_arch_list())
    ]


def unusable_cards() -> list[str]:
    """Return a warning for each visible GPU that this build of torch has no kernels for."""
    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return [
        f"GPU {card} ({torch.cuda.get_device_name(card)}) is left out: torch {torch.__version__} "
        "has no kernels for it. Install a build of torch for that card."
        for card in cards
        if card not in usable_cards()
    ]


def best_device() -> torch.device:
    cards = usable_cards()
    return torch.device("cuda", cards[0]) if cards else torch.device("cpu")


def device_for(gpu: float | str) -> torch.device:
    """Return the CPU if the spec's `resources.gpu` is 0, and otherwise the best device."""
    return torch.device("cpu") if gpu == 0 else best_device()


def card_bytes(device: torch.device) -> int:
    """Return the size of a GPU's memory, or 0 for any other device."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else 0


def device_named(name: str) -> torch.device:
    """Resolve the value of `--device`, or raise an error that lists the available devices."""
    cards = [f"cuda:{card}" for card in usable_cards()]
    known = ["auto", "cpu", "cuda", *cards] if cards else ["auto", "cpu"]
    if name not in known:
        problem, advice = f"--device: there is no '{name}' here.", f"Use one of {', '.join(known)}."
        raise InputError(" ".join([problem, *unusable_cards(), advice]))
    return best_device() if name in ("auto", "cuda") else torch.device(name)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Make cuDNN deterministic and turn off TF32, which would round to ten mantissa bits."""
    if device.type != "cuda":
        return nullcontext()
    return torch.backends.cudnn.flags(
        enabled=True, benchmark=False, deterministic=True, allow_tf32=False
    )


@contextmanager
def making_tensors_for(module: nn.Module) -> Iterator[None]:
    """Put the tensors that `module` creates, as when it tokenises text, on its own device."""
    device = next((each.device for each in module.parameters()), torch.device("cpu"))

    def moved(_: nn.Module, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
        return tree_map_only(Tensor, lambda each: each.to(device), (given, named))

    with ExitStack() as stack:
        if device.type != "cpu":
            stack.enter_context(device)
            for part in module.modules():
                stack.enter_context(part.register_forward_pre_hook(moved, with_kwargs=True))
        yield


def noise_like(rows: Tensor) -> Tensor:
    """Draw Gaussian noise on the CPU, so that a seed gives the same noise on every device."""
    return torch.empty_like(rows, device="cpu").normal_().to(rows.device, non_blocking=True)


def memory_fraction(share: float, card_bytes: int) -> float:
    """Return torch's memory limit for a trial that may use `share` of a GPU.

    The CUDA context is subtracted, but torch keeps at least half of a small share.
    """
    return 1.0 if share >= 1 else max(share / 2, share - CONTEXT_BYTES / card_bytes)


def is_out_of_memory(error: BaseException) -> bool:
    has_message = isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    return has_message or isinstance(error, torch.OutOfMemoryError)


def has_broken_the_card(error: BaseException) -> bool:
    """Tell whether `error`, such as a device assert, makes all later CUDA calls fail too."""
    has_message = isinstance(error, RuntimeError) and bool(_CARD_ERROR.search(str(error)))
    return (has_message or isinstance(error, torch.AcceleratorError)) and not is_out_of_memory(
        error
    )
