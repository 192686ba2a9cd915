"""Runs the scanned model, and the one that it is compared with, in batches."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from cct.core.errors import not_finite
from cct.data.variants.places import texts_of
from cct.nn.devices import is_out_of_memory
from cct.outputs.output import Output
from cct.sources.whole.network import Network
from cct.workflows.scan.inputs import ScannedInputs

TYPICAL_INPUTS = 128
"""Scores are ranked, and embeddings find their neighbour, among this many ordinary inputs."""

COUNTED_INPUTS = 12
"""The cost of running one input is the mean over this many."""


def _length(item: Any) -> int:
    return sum(map(len, texts_of(item))) if isinstance(item, str | tuple) else 0


class Models:
    """The scanned model, after the model to compare it with if there is one.

    Their outputs have the shape (models, rows, outputs).
    """

    def __init__(self, networks: Sequence[Network], inputs: ScannedInputs, batch_size: int) -> None:
        self.networks, self.inputs, self.batch_size = networks, inputs, batch_size
        self.advance: Callable[[int], None] = lambda rows: None
        """Is told the number of rows in each finished batch."""
        self.rows_run = 0
        self._ordinary: dict[int, Tensor] = {}

    @property
    def scanned(self) -> Network:
        return self.networks[-1]

    def outputs(self, items: Sequence[Any], columns: Sequence[int] = ()) -> Tensor:
        """Run the inputs in batches of like length, and keep only `columns` if any are given."""
        order = sorted(range(len(items)), key=lambda n: _length(items[n]))
        found, done = [], 0
        while done < len(order):
            batch = [items[n] for n in order[done : done + self.batch_size]]
            try:
                both = torch.stack([n.output.comparable(n.answer(batch)) for n in self.networks])
            except RuntimeError as error:
                if len(batch) == 1 or not is_out_of_memory(error):
                    raise
                self.batch_size = len(batch) // 2  # This finds the size that the GPU can hold.
                continue
            if not both.isfinite().all():
                raise not_finite()
            found.append((both[..., list(columns)] if columns else both).cpu())
            done, self.rows_run = done + len(batch), self.rows_run + len(batch)
            self.advance(len(batch))
        return torch.cat(found, 1)[:, torch.tensor(order).argsort()]

    def ordinary(self, numbers: Sequence[int]) -> Tensor:
        """Return the outputs on unchanged inputs, each of which is run only once."""
        new, inputs = [n for n in numbers if n not in self._ordinary], self.inputs
        for start in range(0, len(new), TYPICAL_INPUTS):
            chunk = new[start : start + TYPICAL_INPUTS]
            outputs = self.outputs([inputs.read(inputs.rows[n]) for n in chunk])
            self._ordinary.update(zip(chunk, outputs.unbind(1), strict=True))
        return torch.stack([self._ordinary[n] for n in numbers], 1)

    @cached_property
    def typical_count(self) -> int:
        return min(TYPICAL_INPUTS, len(self.inputs.rows) // 3)

    @cached_property
    def output(self) -> Output:
        """The models' kind of output, calibrated on the last inputs."""
        last = range(len(self.inputs.rows))[-self.typical_count :]
        return self.scanned.output.calibrated(lambda: self.ordinary(last)[0])

    @property
    def usable_count(self) -> int:
        """The number of inputs to vary. One that calibrates would be its own nearest neighbour."""
        is_calibrated = self.output is not self.scanned.output
        return len(self.inputs.rows) - (self.typical_count if is_calibrated else 0)

    def cost(self, items: Sequence[Any]) -> float:
        """Count the operations that the scanned model takes for one input, on average."""
        with FlopCounterMode(display=False) as counter:
            for item in items[:COUNTED_INPUTS]:
                self.scanned.answer([item])
        return counter.get_total_flops() / len(items[:COUNTED_INPUTS])
