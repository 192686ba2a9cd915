"""Building a split's ordinary inputs and variants, in batches. Images are opened only on use."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cct.core.labels import MISSING
from cct.data.definitions.definition import ChangedCopy
from cct.data.ordinary import OrdinarySplit
from cct.data.variants.words import PARTS, Words
from cct.metrics.comparison import ORDINARY
from cct.outputs.tokens import TokenOutput
from cct.workflows.in_place.planning.concepts import Concepts, WordList
from cct.workflows.in_place.planning.spliced_texts import spliced_texts

WORDS_IN_A_FITTED_GROUP, WORDS_IN_A_SCORED_GROUP = 8, 96
"""The most words to put into one template, in training and in evaluation.

The first is small, so that a training step sees two templates. The second fits a whole word list.
"""
FITTED_BATCHES, FITTED_TEXTS = 100, 1600
"""The most training batches of templates for a word list, and the number of texts to augment to.

Training takes about this many batches of each kind, so more would never be used.
"""
MOST_SCORED_VARIANTS = {"validation": 400, "test": 1200}
"""The most filled templates to score. Validation gets fewer, because every trial runs on it."""
MOST_SWAPPED_TEXTS = 100
"""Only this many of the user's texts get swapped words, which bounds the cost of a trial."""
CONTEXT_WORDS = 8
"""At most this many words of ordinary text are put before a template, to keep batches short."""
MOST_CLASSES_AS_GROUPS = 10
"""A labelled concept's effect is measured within each class, if there are at most this many.

With more classes, a batch has too few rows of each.
"""
NO_VALUES = np.zeros(0, np.float32)


class Mark(NamedTuple):
    group: int
    unit: int
    label: int = MISSING
    values: np.ndarray = NO_VALUES


@dataclass(frozen=True)
class Row:
    make: Callable[[], Any]
    """A function that returns the row's text, PIL image or vector."""
    marks: dict[str, Mark] = field(default_factory=dict)
    """Maps each concept that uses the row, or `ORDINARY`, to the row's group, label and scores."""


Draft = list[Row]


def _itself(item: Any) -> Any:
    return item


def _changed(definition: ChangedCopy, make: Callable[[], Any], seed: list[int]) -> Any:
    return definition.change(make(), np.random.default_rng(seed))


def _packed(groups: Sequence[Draft], size: int) -> list[Draft]:
    """Pack whole groups into batches of about `size` rows."""
    drafts: list[Draft] = []
    for group in groups:
        if drafts and len(drafts[-1]) + len(group) <= size:
            drafts[-1] += group
        else:
            drafts.append(list(group))
    return drafts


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

    def drafts(self) -> list[Draft]:
        """Build the batches, in an order that makes any first few a fair sample of all."""
        rng = np.random.default_rng([self.seed, PARTS.index(self.part)])
        batch_kinds = [
            self._ordinary(rng),
            *(self._of_words(w, rng) for w in self.concepts.word_lists),
        ]
        spread = [
            (n / len(own), own[k])
            for own in batch_kinds
            for n, k in enumerate(rng.permutation(len(own)))
        ]
        return [draft for _, draft in sorted(spread, key=lambda each: each[0])]

    def _rows_of(self, index: int, is_paired: dict[str, np.ndarray]) -> Draft:
        """Return a row for one ordinary input, then one for each transformed copy of it."""
        split, label = self.split, int(self.split.labels[index])
        row = Row(partial(self.read, split.inputs[index]))
        unit = int(split.units[index])
        row.marks[ORDINARY] = Mark(index, unit, label)
        for name, codes in split.pairs.items():
            if is_paired[name][index]:
                row.marks[name] = Mark(int(codes[index]), MISSING, label)
        for name, values in split.values.items():
            if not np.isnan(values[index]).any():
                group = label if split.labels.max() < MOST_CLASSES_AS_GROUPS else 0
                row.marks[name] = Mark(group, unit, label, values[index])
        changed = []
        for place, (name, definition) in enumerate(self.concepts.copies.items()):
            row.marks[name] = mark = Mark(index, MISSING, label)
            seed = [self.seed, place, int(split.hashes[index])]
            changed.append(Row(partial(_changed, definition, row.make, seed), {name: mark}))
        return [row, *changed]

    def _ordinary(self, rng: np.random.Generator) -> list[Draft]:
        split, units = self.split, dict[int, Draft]()
        is_paired = {name: np.bincount(codes)[codes] > 1 for name, codes in split.pairs.items()}
        for index in rng.permutation(len(split)).tolist():
            together = int(split.units[index]) if split.pairs else index
            units.setdefault(together, []).extend(self._rows_of(index, is_paired))
        groups = [*units.values(), *self._spliced(rng)]
        if self.is_text:  # Sort texts by length, so that batches need little padding.
            groups.sort(key=lambda group: len(group[0].make()))
        return _packed(groups, max(1, self.size // 8) if self.per_token else self.size)

    def _spliced(self, rng: np.random.Generator) -> Iterator[Draft]:
        """Yield made-up texts that bring a text classifier's training rows up to `FITTED_TEXTS`."""
        texts, is_fitted = self.split.inputs, self.part == "train" and not self.per_token
        if not (is_fitted and self.concepts.word_lists and isinstance(texts[0], str)):
            return
        lists = [words for each in self.concepts.word_lists for words in each.splits.values()]
        made = spliced_texts(list(texts), self.vocabulary, rng)
        for number, text in zip(range(len(texts), FITTED_TEXTS), made, strict=False):
            if not any(words.first_in(text) for words in lists):
                yield [Row(partial(_itself, text), {ORDINARY: Mark(number, MISSING)})]

    def _in_context(self, template: str, rng: np.random.Generator) -> str:
        """Put a piece of ordinary text before half of the training templates, for variety."""
        text = self.split.inputs[rng.integers(len(self.split))]
        if self.part != "train" or not isinstance(text, str) or rng.random() < 0.5:
            return template
        words = text.replace("{}", "").split()
        start = rng.integers(max(1, len(words) - CONTEXT_WORDS))
        return " ".join([*words[start : start + rng.integers(2, CONTEXT_WORDS + 1)], template])

    def _filled(self, words: Words, rng: np.random.Generator) -> Iterator[tuple[str, list[str]]]:
        """Yield templates, each with the words to put in it. For training, repeat them forever."""
        most = WORDS_IN_A_FITTED_GROUP if self.part == "train" else WORDS_IN_A_SCORED_GROUP
        while words.templates:
            groups = [
                (template, [own[n] for n in chunk])
                for own in words.sets
                for template in words.templates
                for chunk in np.array_split(rng.permutation(len(own)), -(-len(own) // most))
            ]
            for n in rng.permutation(len(groups)):
                yield self._in_context(groups[n][0], rng), groups[n][1]
            if self.part != "train":
                return

    def _swapped(self, words: Words, rng: np.random.Generator) -> Iterator[list[Any]]:
        if self.per_token and self.per_token.needs_a_mask:
            return
        for row in self.split.inputs:
            text, *second = (row,) if isinstance(row, str) else row
            if self.per_token and (first := words.first_in(text)):
                text = self.per_token.around_word(text, first.found.end(), rng)
            if variants := words.variants_of(text, rng):
                yield [(each, *second) if second else each for each in variants]

    def _of_words(self, listed: WordList, rng: np.random.Generator) -> list[Draft]:
        words, groups, count = listed.splits[self.part], list[Draft](), 0
        # The bootstrap resamples single words, but not a fixed set such as [he, she].
        units = {entry[0]: n for n, entry in enumerate(words.entries) if len(entry) == 1}
        most = MOST_SCORED_VARIANTS.get(self.part, FITTED_BATCHES * self.size)
        for template, own in self._filled(words, rng):
            if count >= most:
                break
            marks = [
                {
                    name: Mark(
                        len(groups), units.get(word, MISSING), values=values.get(word, NO_VALUES)
                    )
                    for name, values in listed.values.items()
                }
                for word in own
            ]
            texts = (partial(_itself, words.fill(template, word)) for word in own)
            groups.append(list(map(Row, texts, marks)))
            count += len(own)
        if not any(listed.values.values()):
            for variants in itertools.islice(self._swapped(words, rng), MOST_SWAPPED_TEXTS):
                marks = [dict.fromkeys(listed.values, Mark(len(groups), MISSING))]
                groups.append([Row(partial(_itself, text), *marks) for text in variants])
        return _packed(groups, self.size)
