"""Runs a model with edited weights, skipping the blocks before the first edited one."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from cct.metrics.batch import Batch
from cct.sources.backbone import Tensors
from cct.sources.whole.network import Network

MOST_BYTES = 10**9
"""The memory that one worker may spend on cached block outputs."""


def _giving(make: Callable[[Tensor], Tensor], output: Any, *_: Any, **__: Any) -> Any:
    return tree_map_only(Tensor, make, output)


def _outline(tensor: Tensor) -> Tensor:
    """Return zeros of the same shape, which take no memory."""
    return tensor.new_zeros(()).expand(tensor.shape)


class Replay:
    """Caches the output of the blocks before the first edited one, by batch, up to `MOST_BYTES`.

    The last skipped block returns its cached output, and earlier ones return zeros. So the model's
    own forward code still runs, and nothing about its architecture need be known.
    """

    def __init__(self, network: Network, blocks: Sequence[str]) -> None:
        self._network = network
        self._blocks = [network.model.get_submodule(name) for name in blocks]
        self._outputs: dict[tuple[Hashable, int], Any] = {}
        self._outlines: dict[tuple[Hashable, int], Any] = {}
        self._bytes = 0

    def _note(self, key: tuple[Hashable, int], is_last: bool, *call: Any) -> None:
        output = call[-1]
        self._outlines[key] = tree_map_only(Tensor, _outline, output)
        if is_last and self._bytes < MOST_BYTES:
            self._outputs[key] = tree_map_only(Tensor, self._kept, output)

    def _kept(self, tensor: Tensor) -> Tensor:
        self._bytes += tensor.nbytes
        return tensor.detach().clone()

    def logits(self, name: Hashable, batch: Batch, weights: Tensors, first: int) -> Tensor:
        """Run the model with `weights`, which must change nothing before the block `first`."""
        first = min(first, len(self._blocks))
        known = max((n for n in range(first) if (name, n) in self._outputs), default=-1)
        with ExitStack() as undo:
            for n, block in enumerate(self._blocks[:first]):
                if n <= known:
                    stored = (self._outputs if n == known else self._outlines)[name, n]
                    vars(block)["forward"] = partial(_giving, torch.clone, stored)
                    undo.callback(vars(block).pop, "forward")
                else:
                    note = partial(self._note, (name, n), n == first - 1)
                    undo.enter_context(block.register_forward_hook(note))
            return torch.func.functional_call(
                self._network,
                {f"model.{key}": each for key, each in weights.items()},
                (batch.inputs, batch.positions),
                tie_weights=False,
            )
