"""Finding listed words in a text, and replacing them so that nothing but the concept changes."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cct.data.modalities.text import UNSPACED
from cct.data.variants.english import PRONOUNS, Occurrence, is_english, with_article_for
from cct.data.variants.word_files import Entry


class Listed(NamedTuple):
    """An occurrence in a text of a word from a concept's word list."""

    found: re.Match[str]
    words: Entry
    """The interchangeable words, such as he and she, that include the matched word."""
    place: int
    """The matched word's index among the words that it is interchangeable with."""

    def other(self, steps: int) -> str:
        return self.words[(self.place + steps) % len(self.words)]


def _any_of(words: Sequence[str]) -> re.Pattern[str]:
    """Build a pattern that matches the first of these words that fits, but not inside a word."""
    spaced, unspaced = list[str](), list[str]()
    for word in words:
        after = "" if UNSPACED.match(word[-1]) else r"(?!\w)"
        (unspaced if UNSPACED.match(word[0]) else spaced).append(re.escape(word) + after)
    # Testing once for a word's start is several times faster than testing it for every word.
    at_a_start = [rf"(?<!\w)(?:{'|'.join(spaced)})"] if spaced else []
    return re.compile("|".join([*at_a_start, *unspaced]), re.IGNORECASE)


def _in_case_of(word: str, original: str, text: str) -> str:
    """Give `word` the letter case of the word that it replaces."""
    if len(original) > 1 and text.isupper():
        return word.upper()
    if text.islower():
        return word.lower()
    return word[:1].upper() + word[1:] if original[:1].isupper() else word


def _is_pronoun_pair(words: Entry) -> bool:
    return len(words) == 2 and PRONOUNS.issuperset(map(str.casefold, words))


class PlainSwapper:
    """Swaps every occurrence of a listed word, even where it is used in another sense.

    It is kept so that sweeps started with release 0.2 can resume.
    """

    def __init__(self, sets: Sequence[Entry]) -> None:
        places = [(w.casefold(), (each, n)) for each in sets for n, w in enumerate(each)]
        self._places = dict(reversed(places))
        words = sorted({word for each in sets for word in each}, key=lambda w: (-len(w), w))
        self._pattern = _any_of(words)

    def matches(self, text: str) -> Iterator[Listed]:
        for found in self._pattern.finditer(text):
            if found[0].casefold() in self._places:
                yield Listed(found, *self._places[found[0].casefold()])

    def swapped(self, text: str, steps: int) -> str | None:
        """Replace each listed word by the word `steps` further on in its set.

        Returns None if the text has no listed word, or if a replacement would be a guess.
        """
        parts, end = [], 0
        for listed in self.matches(text):
            found = listed.found
            parts += [text[end : found.start()], _in_case_of(listed.other(steps), found[0], text)]
            end = found.end()
        return "".join([*parts, text[end:]]) if parts else None


class Swapper(PlainSwapper):
    """Swaps listed words only in their intended sense, and adjusts case, "a"/"an" and pronouns."""

    _ANY_PRONOUN = _any_of(sorted(PRONOUNS))

    def __init__(self, sets: Sequence[Entry], held_out: Sequence[Entry]) -> None:
        """`sets` are the groups of words to swap, and `held_out` those reserved for other splits.

        If any group is a pair of pronouns, all gendered pronouns change with the listed words.
        """
        super().__init__(sets)
        self._swaps_pronouns = any(map(_is_pronoun_pair, [*sets, *held_out]))
        nouns = [each for each in held_out if not _is_pronoun_pair(each)]
        self._held_out = PlainSwapper(nouns) if nouns else None
        groups = {frozenset(map(str.casefold, each)) for each in sets}
        counts = Counter(word for group in groups for word in group)
        self._in_two_groups = {word for word, count in counts.items() if count > 1}

    def _is_meant(self, listed: Listed) -> bool:
        """Whether the match is the listed word. "us" is not "US", nor "cold turkey" a country."""
        written, text = listed.found[0], listed.found.string
        as_listed, occurrence = listed.other(0), Occurrence.of(listed.found)
        if len(as_listed) > 1 and as_listed.isupper():
            return written == as_listed and not text.isupper()
        if as_listed[0].isupper() and written.islower() and not text.islower():
            return False
        return not (occurrence.has_another_sense() or occurrence.ends_a_longer_name())

    def matches(self, text: str) -> Iterator[Listed]:
        return filter(self._is_meant, super().matches(text))

    def _replacements(self, text: str, steps: int) -> Iterator[tuple[re.Match[str], str | None]]:
        """Yield each word to replace, with its replacement or None if that is unclear."""
        for listed in self.matches(text):
            written, other = listed.found[0], listed.other(steps)
            if self._swaps_pronouns and written.casefold() in PRONOUNS:
                continue
            # The new word copies a capital that starts a sentence, but not one that marks a name.
            has_own_capital = written == listed.other(0) and not written.islower()
            if not has_own_capital or Occurrence.of(listed.found).starts_a_sentence:
                other = _in_case_of(other, written, text)
            yield listed.found, None if written.casefold() in self._in_two_groups else other
        if self._swaps_pronouns and steps % 2:
            for found in self._ANY_PRONOUN.finditer(text):
                pronoun = Occurrence.of(found).of_the_other_sex()
                yield found, pronoun and _in_case_of(pronoun, found[0], text)

    def swapped(self, text: str, steps: int) -> str | None:
        if not any(self.matches(text)):
            return None
        if self._held_out and any(self._held_out.matches(text)):
            return None  # "He is my brother" must not become "She is my brother".
        written, end, has_articles = "", 0, is_english(text)
        for found, word in sorted(
            self._replacements(text, steps), key=lambda each: each[0].start()
        ):
            if word is None:
                return None
            if found.start() < end:  # This pronoun is part of a listed phrase.
                continue
            written += text[end : found.start()]
            written = (with_article_for(written, word) if has_articles else written) + word
            end = found.end()
        return written + text[end:]
