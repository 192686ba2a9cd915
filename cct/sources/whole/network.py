"""The interface of a pretrained model with its output head, from raw inputs to logits."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from cct.data.tables.dialect import fold
from cct.nn.half_precision import HALF, FullPrecisionProducts
from cct.outputs import OUTPUTS
from cct.outputs.output import Output
from cct.outputs.tokens import TokenOutput
from cct.sources.backbone import Tensors
from cct.storage.storable import Storable, load_state
from cct.storage.store import Artifact

ROUNDING, HALF_PRECISION_ROUNDING = 1e-3, 0.1
"""Two runs agree if their logits differ by less than this share of the logits' spread."""


def _aliases(module: nn.Module) -> dict[str, str]:
    """Map each tied parameter's name to the name under which it first occurs."""
    first: dict[int, str] = {}
    named = module.named_parameters(remove_duplicate=False)
    found = {name: first.setdefault(id(parameter), name) for name, parameter in named}
    return {name: original for name, original in found.items() if name != original}


class Network(Storable):
    """A pretrained model with its output head and its preprocessing.

    Tied weights are stored once, and stored weights are memory-mapped when they are loaded.
    """

    library: ClassVar[str]
    model: nn.Module
    output: Output = OUTPUTS["classes"]
    classes: list[str]
    """The names of the model's classes. A language model has none."""
    runs_rows_alone = False
    """Whether the model is called once for each row, because padding changes its outputs."""

    def encode(self, items: Sequence[Any]) -> Tensors:
        """Preprocess a batch of texts, PIL images or vectors."""
        raise NotImplementedError

    def run(self, inputs: Tensors, positions: Tensor | None) -> Tensor:
        raise NotImplementedError

    def forward(self, inputs: Tensors, positions: Tensor | None = None) -> Tensor:
        """Return the outputs, such as logits, in the form in which a sweep compares them.

        For a language model, `positions` lists (row, token) index pairs, and the result has one row
        of logits for each pair.
        """
        return self.output.comparable(self._raw(inputs, positions))

    def _raw(self, inputs: Tensors, positions: Tensor | None) -> Tensor:
        is_slow = self.dtype in HALF and self.device.type == "cpu"
        with FullPrecisionProducts() if is_slow else nullcontext():
            return self.run(inputs, positions).float()

    def readout(self, inputs: Tensors) -> Tensor | None:
        """Return a (row, token) index pair for each text, where a language model predicts a token.

        Other models return None.
        """
        return None

    def answer(self, items: Sequence[Any]) -> Tensor:
        """Return the model's own logits, score or embedding for each text, image or vector."""
        inputs = {name: each.to(self.device) for name, each in self.encode(items).items()}
        return self._raw(inputs, self.readout(inputs))

    def with_outputs_counted(self, items: Sequence[Any]) -> "Network":
        """Return the model with its kind of output settled. Only a user's own must run for that."""
        return self

    def probabilities(self, logits: Tensor) -> Tensor:
        return self.output.probabilities(logits)

    def agrees(self, expected: Tensor, found: Tensor) -> bool:
        """Whether two runs' logits differ by no more than rounding."""
        tolerance = HALF_PRECISION_ROUNDING if self.dtype in HALF else ROUNDING
        return bool((expected - found).square().mean().sqrt() <= tolerance * expected.std())

    def identity(self) -> Any:
        """Describe what determines the model's outputs, apart from weights and library versions."""
        return self.describe()

    def vocabulary(self) -> list[str]:
        return []

    def output_name(self, index: int) -> str:
        return self.classes[index] if self.classes else str(index)

    def class_names(self) -> dict[str, int]:
        """Map each class's case-folded names to its number. ImageNet's classes have several."""
        numbered = list(enumerate(self.classes))
        parts = {fold(part): code for code, name in reversed(numbered) for part in name.split(",")}
        return parts | {fold(name): code for code, name in numbered}

    @property
    def per_token(self) -> TokenOutput | None:
        """A language model's kind of output, next token or masked token. Others have None."""
        return self.output if isinstance(self.output, TokenOutput) else None

    @property
    def needs_a_mask(self) -> bool:
        return bool(self.per_token and self.per_token.needs_a_mask)

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @property
    def dtype(self) -> torch.dtype:
        return next(each.dtype for each in self.model.parameters() if each.is_floating_point())

    def packed(self) -> Artifact:
        tied = _aliases(self)
        state = {name: each for name, each in self.state_dict().items() if name not in tied}
        return Artifact({n: t.contiguous() for n, t in state.items()}, {"module": self.describe()})

    def take_state(self, tensors: Mapping[str, Tensor]) -> None:
        # A checkpoint may hold two different weights where the config ties them.
        tied = {
            name: first
            for name, first in _aliases(self).items()
            if name not in tensors or torch.equal(tensors[name], tensors[first])
        }
        load_state(
            self, {**tensors, **{n: tensors[first] for n, first in tied.items()}}, assign=True
        )
        for name, first in tied.items():
            owner, _, attribute = name.rpartition(".")
            setattr(self.get_submodule(owner), attribute, self.get_parameter(first))
