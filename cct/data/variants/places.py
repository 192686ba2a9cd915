"""Finding the place in a user's text where a listed word stands, or where one can be put in."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np

from cct.data.variants.english import PEOPLE, SENTENCE_START, is_english, with_article_for
from cct.data.variants.grammar import FOR_A_NAME, in_front_of
from cct.data.variants.word_files import SLOT
from cct.data.variants.words import Words

GAP = "\0"
"""This character marks where a word goes. Unlike `{}`, it has no use in a user's text."""
REACH = 300
"""A word is put within this many characters of a text's start, so that no model cuts it off."""
Texts = tuple[str, ...]
"""One text, or the two texts of a pair."""


class Fit(IntEnum):
    """How naturally a word reads in a place. A lower value is better."""

    LISTED_WORD = 0
    GOOD = 1
    FAIR = 2
    ANYWHERE = 3


_FOR_NAMES = {
    Fit.GOOD: FOR_A_NAME,
    Fit.FAIR: r"(?:(?<= to )|(?<= by )|(?<= for )|(?<= with )|(?<= from ))(me|us|them|it)\b(?!')"
    r"|^([Ii]t|[Tt]his)(?= (is|was|has) )",
}
_FOR_ADJECTIVES = {
    Fit.GOOD: in_front_of(PEOPLE),
    Fit.FAIR: r"(?:(?<=\b[Tt]he )|(?<=\b[Aa] )|(?<=\b[Mm]y )|(?<=\b[Oo]ur ))(?=[a-z]{3})",
}
_LIKE_AN_ADJECTIVE = re.compile(r"(an|ese|ish|ic|i|ist)$")


@dataclass(frozen=True)
class Place:
    """A text or a pair of texts, with `GAP` where a word goes."""

    texts: Texts
    fit: Fit
    is_english: bool
    is_lower_case: bool

    def _written(self, text: str, word: str) -> str:
        written, *rest = text.split(GAP)
        for following in rest:
            starts_a_sentence = not self.is_lower_case and SENTENCE_START.search(written)
            own = word[:1].upper() + word[1:] if starts_a_sentence else word
            before = with_article_for(written, own) if self.is_english else written
            written = before + own + following
        return written

    def filled(self, word: str) -> Any:
        """Return the text or pair with the word in it, in the right case and with "a" or "an"."""
        word = word.lower() if self.is_lower_case else word
        texts = tuple(self._written(text, word) for text in self.texts)
        return texts if len(texts) > 1 else texts[0]

    def cut(self, shorten: Callable[[str, int], str]) -> "Place":
        """Shorten each text that has a gap. `shorten` gets it, and the first gap's end."""
        texts = (shorten(t, t.index(GAP) + 1) if GAP in t else t for t in self.texts)
        return replace(self, texts=tuple(texts))


def texts_of(row: Any) -> Texts:
    return (row,) if isinstance(row, str) else tuple(row)


def with_sentence(text: str, sentence: str, rng: np.random.Generator) -> str:
    """Put a sentence before a text, or as often after a short one that ends in a full stop."""
    sentence = sentence.lower() if text.islower() else sentence
    may_follow = len(text) < REACH and text.endswith((".", "!", "?"))
    return f"{text} {sentence}" if may_follow and rng.random() < 0.5 else f"{sentence} {text}"


class PlaceFinder:
    """Finds a place in any text for the single words of one list."""

    def __init__(self, words: Words, frames: Sequence[str] = ()) -> None:
        """One of the sentences in `frames` is added to a text that has no good place."""
        self._words, listed = words, [word for entry in words.entries for word in entry]
        capitalised = sum(word[0].isupper() for word in listed) / len(listed)
        adjectives = sum(bool(_LIKE_AN_ADJECTIVE.search(word)) for word in listed) / len(listed)
        # Names and countries have capitals. So have nationalities, but most end as adjectives do.
        are_names = capitalised > 0.9 and adjectives < 0.5
        patterns = _FOR_NAMES if are_names else _FOR_ADJECTIVES
        if words.grammar:
            patterns = {Fit.GOOD: words.grammar.place}
        self._frames = frames
        self._patterns = {fit: re.compile(pattern) for fit, pattern in patterns.items()}

    def _where_one_stands(self, texts: Texts) -> Texts | None:
        """Make a gap of every occurrence of the first listed word, in both texts of a pair."""
        singles = self._words.singles
        found = [
            [each.found for each in self._words.all_in(text) if each.words is singles]
            for text in texts
        ]
        first = next((own[0] for own in found if own and own[0].start() < REACH), None)
        if first is None:
            return None
        gapped = list(texts)
        for number, own in enumerate(found):
            for each in reversed(own):
                if each[0].casefold() == first[0].casefold():
                    text = gapped[number]
                    gapped[number] = text[: each.start()] + GAP + text[each.end() :]
        return tuple(gapped)

    def _inserted(self, text: str, rng: np.random.Generator) -> tuple[str, Fit]:
        patterns = self._patterns if is_english(text) else {}
        anywhere = {} if self._frames else {Fit.ANYWHERE: re.compile(r"(?<= )(?=\S)")}
        for fit, pattern in (patterns | anywhere).items():
            spans = [each.span() for each in pattern.finditer(text) if each.start() < REACH]
            if spans:
                start, end = spans[rng.integers(len(spans))]
                return text[:start] + GAP + ("" if end > start else " ") + text[end:], fit
        if self._frames:
            frame = self._frames[int(rng.integers(len(self._frames)))]
            return with_sentence(text, frame.replace(SLOT, GAP), rng), Fit.FAIR
        return f"{GAP} {text}", Fit.ANYWHERE

    def place_in(self, row: Any, rng: np.random.Generator) -> Place:
        """Return the most natural place. In a pair, a word is put into the second text."""
        texts = tuple(text.replace(GAP, "") for text in texts_of(row))
        gapped, fit = self._where_one_stands(texts), Fit.LISTED_WORD
        if gapped is None:
            last, fit = self._inserted(texts[-1], rng)
            gapped = (*texts[:-1], last)
        whole = " ".join(texts)
        return Place(gapped, fit, bool(self._frames) or is_english(whole), whole.islower())
