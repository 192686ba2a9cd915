"""The device, seed and progress callback that every training stage receives."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from cct.nn.checkpoint import Checkpoint, Stateful
from cct.nn.devices import full_precision

EpochCallback = Callable[[str, int, Mapping[str, float]], None]
"""A callback that gets the stage's name, the epoch (from 1) and its metrics. It may raise."""


class DivergedError(ArithmeticError):
    """A fit produced NaN or infinity."""


def stage_seed(stage: str, seed: int, replicate: int) -> int:
    """Derive a training stage's seed. It omits hyperparameters, so trials share random numbers."""
    return int.from_bytes(
        hashlib.sha256(f"{stage}/{seed}/{replicate}".encode()).digest()[:4], "big"
    )


@dataclass(frozen=True, kw_only=True)
class Context:
    """Tells a method's `fit` where to compute, how to seed itself and where to report progress.

    Args:
        device: The device that the features are moved to. The default is the CPU.
        seed: The seed of torch's generators during the fit.
        on_epoch: A function that `end_epoch` calls with the stage's name, the epoch (from 1)
            and a mapping of that epoch's metrics. It may raise to stop the fit.
        checkpoint: Where `epochs` saves its progress. A sweep sets this itself.

    >>> context = Context(on_epoch=print)
    >>> for epoch in context.epochs(1):
    ...     context.end_epoch("suppressor", epoch, {"loss": 0.5})
    suppressor 1 {'loss': 0.5}
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    seed: int = 0
    on_epoch: EpochCallback | None = None
    checkpoint: Checkpoint | None = None

    def for_stage(self, stage: str, seed: int, replicate: int = 0) -> "Context":
        return replace(self, seed=stage_seed(stage, seed, replicate))

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Seed torch's generators inside the block, and restore their state afterwards."""
        cards = [self.device] if self.device.type == "cuda" else []
        with torch.random.fork_rng(devices=cards), torch.enable_grad(), full_precision(self.device):
            torch.default_generator.manual_seed(self.seed)
            for card in cards:
                with torch.cuda.device(card):
                    torch.cuda.manual_seed(self.seed)
            yield

    def epochs(self, count: int, *parts: Stateful) -> Iterator[int]:
        """Yield the epochs from 1 to `count`.

        In a sweep, the modules and optimisers in `parts` are checkpointed, and an interrupted fit
        resumes after its last saved epoch.
        """
        if self.checkpoint is None:
            return iter(range(1, count + 1))
        return self.checkpoint.epochs(count, parts, self.device)

    def end_epoch(self, stage: str, epoch: int, figures: Mapping[str, float]) -> None:
        """Pass an epoch's metrics to `on_epoch`, or raise `DivergedError` if one is not finite."""
        for name, value in figures.items():
            if not math.isfinite(value):
                raise DivergedError(
                    f"{stage} diverged: {name} is {value} in epoch {epoch}. "
                    "Lower its learning rate."
                )
        if self.on_epoch is not None:
            self.on_epoch(stage, epoch, figures)


@contextmanager
def threads(cpus: float) -> Iterator[None]:
    """Set torch's thread count inside the block. The count affects floating-point sums."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(1, int(cpus)))
    # Weight decay shrinks unused weights into denormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)
