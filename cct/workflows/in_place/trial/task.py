"""What a worker needs to run trials that edit the weights. The test rows are left out."""

from dataclasses import dataclass
from typing import Any

from cct.metrics.comparison import ComparisonSchema
from cct.sources.whole.sites import Structure
from cct.storage.store import Key

LISTS_IN_A_STEP = 2
"""A training step has the variants of at most this many word lists. Further lists take turns."""


@dataclass(frozen=True, kw_only=True)
class EditTask:
    source: Key
    structure: Structure
    schema: ComparisonSchema
    train: tuple[Key, ...]
    validation: tuple[Key, ...]
    """The cache keys of the split's batches, ordered so that any first few are a fair sample."""
    statistics: dict[str, Key]
    """The cache key of each editable layer's output statistics, by the layer's name."""
    options: dict[str, dict[str, Any]]
    """Each editing method's options, from the spec's `methods` section."""
    edits_layer_inputs: bool
    """Whether a trained term reads each edited layer's input, as LoRA does, or its output.

    In a text model the input is far wider, and tells better which word a token is.
    """
    lists_take_turns: bool
    """Whether `LISTS_IN_A_STEP` applies. A sweep that release 0.2 began has all in each step."""
    may_train_in_bfloat16: bool
    """A sweep that release 0.2 began trains in float32, so that its edits come out as they did."""
    seed: int
    checkpoint_seconds: float
