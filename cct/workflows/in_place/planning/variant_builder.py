"""Building a split's ordinary inputs and variants, in batches. Images are opened only on use."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from cct.core.labels import MISSING
from cct.data.definitions.definition import ChangedCopy
from cct.data.ordinary import OrdinarySplit
from cct.data.variants.places import texts_of
from cct.data.variants.words import PARTS
from cct.metrics.comparison import ORDINARY
from cct.outputs.tokens import TokenOutput
from cct.workflows.in_place.planning.concepts import Concepts
from cct.workflows.in_place.planning.rows import Draft, Mark, Row, itself, packed
from cct.workflows.in_place.planning.second_release import word_variants_as_started
from cct.workflows.in_place.planning.spliced_texts import spliced_texts
from cct.workflows.in_place.planning.word_variants import WordVariants
from cct.workflows.in_place.trial.task import LISTS_IN_A_STEP

FITTED_TEXTS = 1600
"""The ordinary training texts are augmented to this many, which is about what training uses."""
FITTED_WORDS, WHOLE_SHARE = 32, 0.125
"""When words are suppressed, 7 in 8 of the ordinary training texts are cut to 32 words.

Long texts would take most of the time, and an edit of words acts alike in short ones.
"""
MOST_EXEMPT = 0.8
"""Texts with a word to suppress are meant to change, so they do not count towards the drift.

If more than this share of the texts have such a word, they all count, or too few would be left.
"""
LEAST_SCORED_SHARE = 1 / 3
"""Among many word lists, each is scored on at least this share of the usual number of texts."""

MOST_CLASSES_AS_GROUPS = 10
"""A labelled concept's effect is measured within each class, if there are at most this many.

With more classes, a batch has too few rows of each.
"""


def _changed(definition: ChangedCopy, make: Callable[[], Any], seed: list[int]) -> Any:
    return definition.change(make(), np.random.default_rng(seed))


@dataclass(frozen=True)
class VariantBuilder:
    part: str
    split: OrdinarySplit
    concepts: Concepts
    read: Callable[[Any], Any]
    """Opens one ordinary input."""
    per_token: TokenOutput | None
    """The type of the per-token output for a language model, and None for any other model."""
    is_text: bool
    vocabulary: Sequence[str]
    """The whole words in the model's vocabulary. It is empty if the model does not expose them."""
    size: int
    seed: int
    rules: int
    steps: int = 0
    """How many batches of each kind training needs."""

    def drafts(self) -> list[Draft]:
        """Build the batches, in an order that makes any first few a fair sample of all."""
        rng = np.random.default_rng([self.seed, PARTS.index(self.part)])
        batch_kinds = [self._ordinary(rng)]
        lists = self.concepts.word_lists
        turns = max(1, len(lists) / LISTS_IN_A_STEP) if self.rules > 1 else 1
        share = max(LEAST_SCORED_SHARE, 1 / turns)
        for listed in lists:
            inputs = self.split.inputs
            variants = WordVariants(listed, self.part, inputs, self.per_token, rng, share)
            if self.rules == 1:
                batch_kinds.append(word_variants_as_started(variants, self.size))
            else:
                batch_kinds += variants.drafts(self.size, math.ceil(self.steps / turns))
        spread = [
            (n / len(own), own[k])
            for own in batch_kinds
            for n, k in enumerate(rng.permutation(len(own)))
        ]
        return [draft for _, draft in sorted(spread, key=lambda each: each[0])]

    @cached_property
    def _may_change(self) -> np.ndarray:
        """Marks the texts that hold a word to suppress, on which the outputs are meant to change.

        If nearly all texts do, none is marked, or too few would be left to hold the model in place.
        """
        lists = [each.whole for each in self.concepts.word_lists if each.unkept and each.is_natural]
        marked = np.zeros(len(self.split), bool)
        for words in lists:
            marked |= list(map(words.is_in, self.split.inputs))
        return marked & (marked.mean() <= MOST_EXEMPT)

    @property
    def _is_mostly_words(self) -> bool:
        """Whether this is the training split, and the concepts include a word list.

        It is false if any concept comes from a column of the data.
        """
        has_columns = self.split.pairs or self.split.values
        is_training = self.part == "train" and self.rules > 1
        return bool(is_training and self.concepts.word_lists and not has_columns)

    def _shortened(self, rows: Draft, rng: np.random.Generator) -> Draft:
        """Cut an ordinary text down, and make its changed copies again from what is left."""
        item, ordinary = rows[0].make(), rows[0].marks[ORDINARY]
        if not isinstance(item, str) or len(item.split()) <= FITTED_WORDS:
            return rows
        if rng.random() < WHOLE_SHARE:
            return rows
        start = rng.integers(len(item.split()) - FITTED_WORDS + 1)
        short = " ".join(item.split()[start:][:FITTED_WORDS])
        row = Row(partial(itself, short), {ORDINARY: ordinary})
        return self._with_copies(row, Mark(ordinary.group, MISSING, ordinary.label), ordinary.group)

    def _rows_of(self, index: int, is_paired: dict[str, np.ndarray]) -> Draft:
        """Return a row for one ordinary input, then one for each transformed copy of it."""
        split, label = self.split, int(self.split.labels[index])
        row = Row(partial(self.read, split.inputs[index]))
        unit = int(split.units[index])
        row.marks[ORDINARY] = Mark(
            index, unit, label, self._may_change[index, None].astype(np.float32)
        )
        for name, codes in split.pairs.items():
            if is_paired[name][index]:
                row.marks[name] = Mark(int(codes[index]), MISSING, label)
        for name, values in split.values.items():
            if not np.isnan(values[index]).any():
                group = label if split.labels.max() < MOST_CLASSES_AS_GROUPS else 0
                row.marks[name] = Mark(group, unit, label, values[index])
        return self._with_copies(row, Mark(index, MISSING, label), int(split.hashes[index]))

    def _with_copies(self, row: Row, mark: Mark, row_hash: int) -> Draft:
        changed = []
        for place, (name, definition) in enumerate(self.concepts.copies.items()):
            row.marks[name], seed = mark, [self.seed, place, row_hash]
            changed.append(Row(partial(_changed, definition, row.make, seed), {name: mark}))
        return [row, *changed]

    def _ordinary(self, rng: np.random.Generator) -> list[Draft]:
        split, units = self.split, dict[int, Draft]()
        is_paired = {name: np.bincount(codes)[codes] > 1 for name, codes in split.pairs.items()}
        for index in rng.permutation(len(split)).tolist():
            together = int(split.units[index]) if split.pairs else index
            units.setdefault(together, []).extend(self._rows_of(index, is_paired))
        groups = [*units.values(), *self._spliced(rng)]
        size = max(1, self.size // 8) if self.per_token else self.size
        if self._is_mostly_words:
            # The variants' batches hold ordinary words too, so half a batch of these is enough.
            held = [each for each in groups if not each[0].marks[ORDINARY].values.any()]
            size = size if self.per_token else max(1, size // 2)
            groups = [self._shortened(each, rng) for each in held[: self.steps * size]]
            size *= 1 + len(self.concepts.copies)
        if self.is_text:  # Sort texts by length, so that batches need little padding.
            groups.sort(key=lambda group: self._length(group[0].make()))
        return packed(groups, size)

    def _length(self, item: Any) -> int:
        # Release 0.2 left pairs unsorted, and a resumed sweep must build the same batches.
        return len(item) if self.rules == 1 else sum(map(len, texts_of(item)))

    def _spliced(self, rng: np.random.Generator) -> Iterator[Draft]:
        """Yield made-up texts that bring a text classifier's training rows up to `FITTED_TEXTS`."""
        texts, is_fitted = self.split.inputs, self.part == "train" and not self.per_token
        if not (is_fitted and self.concepts.word_lists and isinstance(texts[0], str)):
            return
        lists = [words for each in self.concepts.word_lists for words in each.splits.values()]
        made = spliced_texts(list(texts), self.vocabulary, rng)
        for number, text in zip(range(len(texts), FITTED_TEXTS), made, strict=False):
            if not any(words.first_in(text) for words in lists):
                mark = Mark(number, MISSING, values=np.zeros(1, np.float32))
                row = Row(partial(itself, text), {ORDINARY: mark})
                yield self._with_copies(row, Mark(number, MISSING), number)
