"""Building the variants of a word list, in the user's own texts and in templates."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, cycle, islice, zip_longest
from typing import Any

import numpy as np

from cct.core.errors import InputError
from cct.core.labels import MISSING
from cct.data.modalities.modality import Inputs
from cct.data.modalities.text import UNSPACED
from cct.data.variants.places import Place, PlaceFinder, texts_of
from cct.data.variants.text_variants import TextVariants, Variants, in_english
from cct.data.variants.word_files import Entry
from cct.data.variants.words import Words
from cct.metrics.comparison import on_templates, other_words
from cct.outputs.tokens import TokenOutput, words_around
from cct.workflows.in_place.planning.concepts import WordList
from cct.workflows.in_place.planning.rows import NO_VALUES, Draft, Mark, Row, itself, packed
from cct.workflows.in_place.planning.templates import templates_with_words

WORDS_IN_A_PLACE = {"train": 4, "validation": 6, "test": 6}
"""How many listed words are tried in one text. For a given cost, more texts beat more words."""
OTHER_WORDS_IN_A_PLACE = {"train": 2, "validation": 3, "test": 3}
"""How many random words are put where a listed word stood, for each text of each split.

They show whether the edited model still reacts to ordinary words in that position.
"""
SCORED_TEXTS = {"validation": 60, "test": 150}
SCORED_TEMPLATE_ROWS = {"validation": 200, "test": 600}
"""The most texts and filled templates to score. Validation has fewer, as every trial runs on it."""
FEWEST_TEXTS = 10
"""If words such as [he, she] can be swapped in fewer texts than this, they are inserted too."""
TEMPLATE_SHARE = 1 / 3
"""If there are templates, they make up this share of training, and the user's texts the rest."""
SHORT_CONTEXT, LONG_CONTEXT, LONG_SHARE = 6, 20, 0.25
"""In training, up to this many words are kept on each side of a listed word.

Most texts are cut short, because they train as well and cost a fraction.
"""


def fragment(text: str, word_end: int, rng: np.random.Generator) -> str:
    """Cut a text down to a few words around the one that ends at `word_end`."""
    most = LONG_CONTEXT if rng.random() < LONG_SHARE else SHORT_CONTEXT
    before, after = 1 + rng.integers(1, most + 1, size=2)
    return words_around(text, word_end, before, after)


def _length(variants: Variants) -> int:
    return sum(map(len, texts_of(variants.inputs[0])))


@dataclass(frozen=True)
class WordVariants:
    """Builds one split's variants, from that split's texts, words and templates alone."""

    listed: WordList
    part: str
    inputs: Inputs
    per_token: TokenOutput | None
    rng: np.random.Generator
    share: float = 1
    """The share of the usual number of texts that this list gets, if there are many lists."""

    @property
    def _scored_texts(self) -> int:
        return round(self.share * SCORED_TEXTS[self.part])

    @property
    def _words(self) -> Words:
        return self.listed.splits[self.part]

    def _sample(self, words: Sequence[str], counts: dict[str, int]) -> list[str]:
        return [words[n] for n in self.rng.permutation(len(words))[: counts[self.part]]]

    def _shortened(self, text: str, word_end: int) -> str:
        if self.per_token:
            return self.per_token.around_word(text, word_end, self.rng)
        # A pair's texts stay whole, because their score depends on what they share.
        is_cut = self.part == "train" and isinstance(self.inputs[0], str)
        return fragment(text, word_end, self.rng) if is_cut else text

    @cached_property
    def texts(self) -> TextVariants:
        is_english = in_english(self.inputs)
        return TextVariants(self._words, self.listed.whole, is_english, self.rng, self._shortened)

    @cached_property
    def places(self) -> list[Place]:
        """A place in each text, the most natural ones first."""
        order = self.rng.permutation(len(self.inputs))
        found = (self.texts.place_in(self.inputs[n]) for n in order)
        return sorted(found, key=lambda place: place.fit)

    @cached_property
    def swappable(self) -> list[Any]:
        """The texts and pairs in which a word of a group, such as [he, she], can be swapped."""
        return list(filter(None, map(self.texts.made_swappable, self.inputs)))

    def _usable_places(self) -> list[Place]:
        if self.part != "train":
            return self.places
        # A fit must not see a held-out word, even as a second word in the same text.
        whole = self.listed.whole
        alone = [each for each in self.places if not whole.is_in(each.texts)]
        return alone or self.places

    def in_texts(self) -> Iterator[Variants]:
        """Yield variants of the user's texts. For training, repeat them forever with new words."""
        singles, swappable = self._words.singles, self.swappable
        sets = [singles] if len(singles) > 1 else []
        if not sets and len(swappable) < FEWEST_TEXTS:
            sets = self._words.sets
        places = self._usable_places() if sets else []
        while True:
            swaps = (self.texts.swapped(swappable[n]) for n in self.rng.permutation(len(swappable)))
            chosen = (self._sample(words, WORDS_IN_A_PLACE) for words in cycle(sets))
            placed = map(self.texts.in_place, places, chosen)
            yield from filter(None, chain.from_iterable(zip_longest(swaps, placed)))
            if self.part != "train":
                return

    def in_templates(self) -> Iterator[Variants]:
        for template, words in templates_with_words(self._words, self.inputs, self.part, self.rng):
            # For a model of pairs, the template is the second text, after one of the user's.
            first = texts_of(self.inputs[self.rng.integers(len(self.inputs))])[:-1]
            fill = partial(self._filled, first, template)
            yield Variants(words, list(map(fill, words)), fill)

    def _filled(self, first: tuple[str, ...], template: str, word: str) -> Any:
        text = self._words.fill(template, word)
        return (*first, text) if first else text

    @cached_property
    def _unlisted_words(self) -> list[str]:
        """The words of the user's texts, leaving out listed ones and those that may be names."""
        texts = " ".join(text for row in self.inputs for text in texts_of(row))
        found = {w[:2] if UNSPACED.match(w) else w for w in re.findall(r"\w{2,}", texts)}
        words = [w for w in sorted(found) if not self.listed.whole.first_in(w)]
        plain = [word for word in words if word.isalpha() and word == word.lower()]
        if len(words) < 2:
            raise InputError(
                f"data: the {self.part} split's texts have no words but listed ones, so nothing "
                "shows what an edit should keep. Give texts such as the model sees in use."
            )
        return plain if len(plain) > 1 else words

    def rows(self, variants: Variants, group: int, mark: Callable[[str], str]) -> Draft:
        rows = []
        for word, item in zip(variants.words, variants.inputs, strict=True):
            # The bootstrap resamples single words, but not a fixed set such as [he, she].
            unit = self._words.sampled.get(word, MISSING)
            marks = {
                mark(name): Mark(group, unit, values=values.get(word, NO_VALUES))
                for name, values in self.listed.values.items()
            }
            rows.append(Row(partial(itself, item), marks))
        return rows

    def _other_rows(self, variants: Variants, group: int, mark: Callable[[str], str]) -> Draft:
        if not self.listed.unkept:
            return []
        fill = variants.fill or self._place_of_first_word(variants.inputs[0])
        marks = {other_words(mark(name)): Mark(group, MISSING) for name in self.listed.unkept}
        words = self._sample(self._unlisted_words, OTHER_WORDS_IN_A_PLACE)
        return [Row(partial(itself, fill(word)), marks) for word in words]

    def _place_of_first_word(self, row: Any) -> Callable[[str], Any]:
        return self._finder_of_groups.place_in(row, self.rng).filled

    @cached_property
    def _finder_of_groups(self) -> PlaceFinder:
        singles: list[Entry] = [(word,) for entry in self._words.groups.entries for word in entry]
        return PlaceFinder(replace(self._words.groups, entries=singles, grammar=None))

    def _for_training(self, size: int, steps: int) -> list[list[Draft]]:
        listed, wanted = self.listed, steps * size
        share = (TEMPLATE_SHARE if listed.is_natural else 1) * bool(self._words.templates)
        groups = [
            *_first_rows(self.in_templates(), share * wanted),
            *_first_rows(self.in_texts(), (1 - share) * wanted),
        ]
        groups.sort(key=_length)
        drafts = [
            self.rows(each, n, str) + self._other_rows(each, n, str)
            for n, each in enumerate(groups)
        ]
        others = OTHER_WORDS_IN_A_PLACE["train"] / WORDS_IN_A_PLACE["train"]
        return [packed(drafts, round(size * (1 + others)))]

    def _for_scoring(self, size: int) -> list[list[Draft]]:
        templates = list(_first_rows(self.in_templates(), SCORED_TEMPLATE_ROWS[self.part]))
        sources: list[tuple[list[Variants], Callable[[str], str]]] = [(templates, str)]
        if self.listed.is_natural:
            texts = list(islice(self.in_texts(), self._scored_texts))
            sources = [(texts, str), (templates, on_templates)]
        kinds = []
        for groups, mark in sources:
            numbered = list(enumerate(sorted(groups, key=_length)))
            kinds.append(packed([self.rows(each, n, mark) for n, each in numbered], size))
            # A few templates are each used several times, to try enough other words.
            repeated = enumerate(islice(cycle(groups), self._scored_texts))
            ordered = sorted(repeated, key=lambda each: _length(each[1]))
            others = [self._other_rows(each, n, mark) for n, each in ordered]
            kinds.append(packed(list(filter(None, others)), size))
        return kinds

    def drafts(self, size: int, steps: int) -> list[list[Draft]]:
        """Return batches of about `size` rows, in one list for each kind of row.

        Training gets a batch for each of its `steps`.
        """
        return self._for_training(size, steps) if self.part == "train" else self._for_scoring(size)


def _first_rows(groups: Iterator[Variants], rows: float) -> Iterator[Variants]:
    """Yield groups of variants until their total number of texts reaches `rows`."""
    while rows > 0 and (group := next(groups, None)):
        rows -= len(group.inputs)
        yield group
