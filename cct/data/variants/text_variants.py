"""Making versions of a user's text that differ only in a listed word."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from cct.data.modalities.modality import SAMPLED_CELLS
from cct.data.variants.english import are_english
from cct.data.variants.places import Place, PlaceFinder, texts_of, with_sentence
from cct.data.variants.word_files import SLOT
from cct.data.variants.words import SWAPS_OF_A_TEXT, Words


class Variants(NamedTuple):
    """One input in several versions, each with another listed word."""

    words: Sequence[str]
    inputs: list[Any]
    fill: Callable[[str], Any] | None
    """Returns the input with any word in the listed word's position, or is None for a swap."""


def in_english(rows: Iterable[Any]) -> bool:
    """Tell from a sample whether texts, or pairs of texts, are English."""
    return are_english(text for row in islice(rows, SAMPLED_CELLS) for text in texts_of(row))


@dataclass(frozen=True)
class TextVariants:
    """Puts `words` into texts and pairs of texts. `whole` also has the list's other splits."""

    words: Words
    whole: Words
    is_english: bool
    rng: np.random.Generator
    shorten: Callable[[str, int], str]
    """Cuts a text down around the word that ends at a position."""

    @cached_property
    def _finder(self) -> PlaceFinder:
        grammar = self.words.grammar
        return PlaceFinder(self.whole, grammar.frames if grammar and self.is_english else ())

    def place_in(self, row: Any) -> Place:
        return self._finder.place_in(row, self.rng)

    def in_place(self, place: Place, words: Sequence[str]) -> Variants:
        fill = place.cut(self.shorten).filled
        return Variants(words, list(map(fill, words)), fill)

    def can_swap(self, row: Any) -> bool:
        """Whether the row has a word of a group, such as [he, she], that is safe to swap."""
        groups = self.words.groups
        if not (groups.sets and groups.is_in(row)):
            return False
        return all(groups.can_swap(text) for text in texts_of(row) if groups.first_in(text))

    def made_swappable(self, row: Any) -> Any | None:
        """Return the row, with a sentence added if it has no word of a group, or else None."""
        if self.can_swap(row):
            return row
        groups, grammar = self.words.groups.entries, self.words.grammar
        if not (groups and grammar and grammar.with_groups and self.is_english):
            return None
        sentence = grammar.with_groups[self.rng.integers(len(grammar.with_groups))]
        word = groups[-1][self.rng.integers(len(groups[-1]))]
        *first, last = texts_of(row)
        text = with_sentence(last, sentence.replace(SLOT, word), self.rng)
        longer = (*first, text) if first else text
        return longer if self.can_swap(longer) else None

    def swapped(self, row: Any) -> Variants:
        groups, texts = self.words.groups, texts_of(row)
        first = next(filter(None, map(groups.first_in, texts)))
        if isinstance(row, str):
            short = self.shorten(row, first.found.end())
            texts = (short,) if groups.can_swap(short) else texts
        steps = [0, *(1 + self.rng.permutation(len(first.words) - 1)[:SWAPS_OF_A_TEXT]).tolist()]
        versions = [
            tuple((step and groups.swapped(text, step)) or text for text in texts) for step in steps
        ]
        inputs = [each[0] for each in versions] if isinstance(row, str) else versions
        return Variants(list(map(first.other, steps)), list(inputs), None)
