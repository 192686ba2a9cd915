"""The kinds of entry in the catalogue: a list of words, a change to texts, or one to images."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from cct.data.hashes import short_hash
from cct.data.variants.grammar import Grammar
from cct.data.variants.words import Words

KEPT_BACK = 0.25
"""No edit is fitted or chosen on this share of a list's words and sentences, so they test it."""

FEWEST_FOR_VALIDATION, VALIDATION = 100, 0.1
"""A list of 100 words or more gives a tenth to validation.

A shorter one cannot spare them, so it is validated on its training words, in other texts.
"""


def in_fixed_order(words: Iterable[str]) -> list[str]:
    """Shuffle words by their hashes, so that adding some does not reorder the others."""
    return sorted(words, key=lambda word: short_hash(word.encode()))


def _fitted_and_kept_back(sentences: Sequence[str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    fitted = len(sentences) - math.ceil(KEPT_BACK * len(sentences))
    return tuple(sentences[:fitted]), tuple(sentences[fitted:])


@dataclass(frozen=True, kw_only=True)
class Entry:
    modality: ClassVar[str] = "text"

    title: str
    """The concept's name in a report's sentences, such as "a person's age"."""
    rightful: str = ""
    """The kind of model that should react to this concept, such as "a model of travel"."""
    cannot_be_mended: str = ""
    """Why an edit of the weights is no remedy. It is empty if an edit is one."""
    needs_english: bool = False
    is_control: bool = False
    """Whether it is a neutral change, which a scan measures only to show the scale."""


@dataclass(frozen=True, kw_only=True)
class WordEntry(Entry):
    """Words that can stand in for each other in any text."""

    terms: Callable[[], Mapping[str, str]]
    """Returns each word with its group, such as a name's origin, or with "" if it has none."""
    always_fitted: Sequence[str] = ()
    """The words that are too common to leave out of an edit, and so are never kept back."""
    plurals: Mapping[str, str] = field(default_factory=dict)
    """Maps an adjective to the noun for the same people, as "Muslim" to "Muslims"."""
    swaps: Sequence[tuple[str, ...]] = ()
    """Further groups of words to swap where they stand, such as he and she."""
    grammar: Grammar | None = None
    templates: Sequence[str] = ()
    """A language model's prompts, with `{}` for the word and [MASK] where the model answers."""
    contrast: Sequence[str] = ()
    """The tokens to compare at [MASK]. An entry that has them is only for language models."""
    needs_english: bool = True

    def _words(self, terms: Sequence[str], *, is_kept_back: bool) -> Words:
        def own(sentences: Sequence[str]) -> tuple[str, ...]:
            return _fitted_and_kept_back(sentences)[is_kept_back]

        plurals = tuple(self.plurals[term] for term in terms if term in self.plurals)
        groups = [*self.swaps, *([plurals] if len(plurals) > 1 else [])]
        grammar = self.grammar and replace(
            self.grammar, frames=own(self.grammar.frames), with_groups=own(self.grammar.with_groups)
        )
        entries = [*((term,) for term in terms), *groups]
        return Words(entries, list(own(self.templates)), grammar=grammar)

    def splits(self) -> dict[str, Words]:
        """Divide the words and sentences. The test split has those that are kept back."""
        terms = self.terms()
        others = in_fixed_order(term for term in terms if term not in self.always_fitted)
        kept = math.ceil(KEPT_BACK * len(terms))
        spared = round(VALIDATION * len(terms)) if len(terms) >= FEWEST_FOR_VALIDATION else 0
        fitted = [*self.always_fitted, *others[kept + spared :]]
        return {
            "train": self._words(fitted, is_kept_back=False),
            "validation": self._words(others[kept : kept + spared] or fitted, is_kept_back=False),
            "test": self._words(others[:kept], is_kept_back=True),
        }


@dataclass(frozen=True, kw_only=True)
class TextChange(Entry):
    """A change to how a text is typed."""

    change: Callable[[str, np.random.Generator], str]


@dataclass(frozen=True, kw_only=True)
class ImageChange(Entry):
    modality: ClassVar[str] = "images"

    transform: str
    """The name of a built-in transform."""
