"""Counting the work of a sweep that edits weights, to tell how long it will take.

The unit is one input's pass through the model, times its length if it is a text.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from cct.data.variants.places import texts_of
from cct.metrics.comparison import ORDINARY
from cct.workflows.in_place.planning.rows import Draft
from cct.workflows.in_place.trial.task import LISTS_IN_A_STEP

ADDED_WORDS = 3
"""This is added to a text's word count when estimating its cost, for special tokens and padding."""
EDIT_PASSES, FINE_TUNING_PASSES = 2.2, 3.4
"""A training step costs this many forward passes. Fine-tuning also has every weight's gradient."""


def size_of(draft: Draft, *, is_text: bool) -> int:
    if not is_text:
        return len(draft)
    lengths = (sum(len(text.split()) for text in texts_of(row.make())) for row in draft)
    return sum(ADDED_WORDS + length for length in lengths)


@dataclass(frozen=True, kw_only=True)
class Workload:
    splits: dict[str, int]
    """The cost of running the model once on all inputs of a split, by the split's name."""
    training: float
    """The cost of running the model forward on the batches of all steps of one training run."""

    @classmethod
    def of(
        cls, drafts: Mapping[str, list[Draft]], *, is_text: bool, word_lists: int, steps: int
    ) -> "Workload":
        sizes = {part: [size_of(d, is_text=is_text) for d in own] for part, own in drafts.items()}
        by_kind = defaultdict[bool, list[int]](list)
        for draft, size in zip(drafts["train"], sizes["train"], strict=True):
            by_kind[ORDINARY in draft[0].marks].append(size)
        ordinary, variants = (fmean(by_kind[kind] or [0]) for kind in (True, False))
        step = ordinary + min(LISTS_IN_A_STEP, word_lists) * variants
        return cls(splits={part: sum(each) for part, each in sizes.items()}, training=step * steps)

    def of_trials(self, trials: float, *, edits: float = 0, fine_tunings: float = 0) -> float:
        """Return the cost of `trials` runs on the validation split, plus that of training.

        `edits` counts the low-rank edits to train, and `fine_tunings` the full fine-tuning runs.
        """
        passes = edits * EDIT_PASSES + fine_tunings * FINE_TUNING_PASSES
        return trials * self.splits["validation"] + passes * self.training
