"""Lists of words that a model should ignore, and swapping them in texts to make counterfactuals."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cct.core.errors import InputError
from cct.core.labels import Codes
from cct.data.codes import joined_units
from cct.data.modalities.text import UNSPACED
from cct.data.splits import carve
from cct.data.variants.word_files import SLOT, Entry, read_entries, read_template_file
from cct.spec.schema import RULES, ConceptSpec

PARTS = ("train", "validation", "test")
SHARES = (0.6, 0.2, 0.2)
"""Most words and templates go to training, and the rest test the edit on words it has not seen."""
FEWEST_TO_SPLIT = 10
"""With fewer words, validation and test would not get the two words that a swap needs."""
SWAPS_OF_A_TEXT = 3
"""A text gets at most this many swapped copies, since each one costs a forward pass."""


def fill(template: str, word: str) -> str:
    return template.replace(SLOT, word)


def read_templates(name: str, given: ConceptSpec, warnings: list[str]) -> list[str]:
    templates = given.templates or []
    if isinstance(templates, Path):
        templates = read_template_file(templates, warnings)
    for template in templates:
        if SLOT not in template:
            raise InputError(
                f"concepts.{name}.templates: {template!r:.80} has no {SLOT}. Write {SLOT} where "
                "the word goes."
            )
    return list(dict.fromkeys(templates))


def _in_case_of(word: str, original: str, text: str) -> str:
    """Gives `word` the letter case of the word that it replaces."""
    if len(original) > 1 and text.isupper():
        return word.upper()
    if text.islower():
        return word.lower()
    return word[:1].upper() + word[1:] if original[:1].isupper() else word


def _whole(word: str) -> str:
    """Builds a pattern that matches the word, but not inside a longer word."""
    before = "" if UNSPACED.match(word[0]) else r"(?<!\w)"
    after = "" if UNSPACED.match(word[-1]) else r"(?!\w)"
    return before + re.escape(word) + after


@dataclass(frozen=True)
class Words:
    entries: list[Entry]
    templates: list[str]
    rules: int = field(default=RULES, repr=False)
    """Holds `data.rules`. Version 1 ignored letter case, and could put one word in two splits."""

    @classmethod
    def read(
        cls, name: str, given: ConceptSpec, warnings: list[str], rules: int = RULES
    ) -> "Words":
        if isinstance(given.words, Path):
            entries = read_entries(given.words, name, warnings)
        else:
            entries = [(w,) if isinstance(w, str) else tuple(w) for w in given.words or ()]
        tidied = (tuple(dict.fromkeys(filter(None, map(str.strip, each)))) for each in entries)
        distinct: dict[object, Entry] = {}
        for entry in filter(None, tidied):
            distinct.setdefault(frozenset(entry) if rules > 1 else entry, entry)
        words = cls(list(distinct.values()), read_templates(name, given, warnings), rules)
        if not words.sets:
            raise InputError(
                f"concepts.{name}.words: variants need two words or more. Add some, or give a "
                "group to swap, as [he, she]."
            )
        return words

    @cached_property
    def sets(self) -> list[Entry]:
        """Lists the sets of interchangeable words: each group, and all single words together."""
        singles = tuple(entry[0] for entry in self.entries if len(entry) == 1)
        return [entry for entry in (*self.entries, singles) if len(entry) > 1]

    @cached_property
    def _places(self) -> dict[str, tuple[Entry, int]]:
        found = [(w.casefold(), (s, place)) for s in self.sets for place, w in enumerate(s)]
        return dict(reversed(found))

    @cached_property
    def _ambiguous(self) -> set[str]:
        """Finds words that are in two groups, such as "her", which pairs with "him" and "his"."""
        groups = {frozenset(map(str.casefold, each)) for each in self.sets}
        counts = Counter(word for group in groups for word in group)
        return {word for word, count in counts.items() if count > 1}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = sorted({word for each in self.sets for word in each}, key=lambda w: (-len(w), w))
        return re.compile("|".join(map(_whole, words)), re.IGNORECASE)

    def _place_of(self, found: re.Match[str]) -> tuple[Entry, int] | None:
        """Returns a matched word's set and its index there.

        Returns None if the letter case shows another word, as "us" is not "US".
        """
        place = self._places.get(found[0].casefold())
        if place is None or self.rules == 1:
            return place
        listed, text = place[0][place[1]], found.string
        if len(listed) > 1 and listed.isupper():
            return place if found[0] == listed and not text.isupper() else None
        is_common_noun = listed[0].isupper() and found[0].islower() and not text.islower()
        return None if is_common_noun else place

    def first_in(self, text: str) -> tuple[re.Match[str], Entry, int] | None:
        """Finds the first listed word in the text, and returns the match, its set and its index."""
        for found in self._pattern.finditer(text):
            if (place := self._place_of(found)) is not None:
                return found, *place
        return None

    def can_swap(self, text: str) -> bool:
        """Tells whether the text holds a listed word, and none whose replacement is ambiguous."""
        held = {f[0].casefold() for f in self._pattern.finditer(text) if self._place_of(f)}
        return bool(held) and (self.rules == 1 or held.isdisjoint(self._ambiguous))

    def swapped(self, text: str, steps: int) -> str:
        """Replaces each listed word in the text by the word `steps` further on in its set."""

        def other(found: re.Match[str]) -> str:
            if (known := self._place_of(found)) is None:
                return found[0]
            words, place = known
            return _in_case_of(words[(place + steps) % len(words)], found[0], text)

        return self._pattern.sub(other, text)

    def variants_of(self, text: str, rng: np.random.Generator) -> list[str]:
        """Returns the text and a few copies with swapped words, or nothing if none can be made."""
        first = self.first_in(text)
        if first is None or not self.can_swap(text):
            return []
        steps = 1 + rng.permutation(len(first[1]) - 1)[:SWAPS_OF_A_TEXT]
        return [text, *(self.swapped(text, int(each)) for each in steps)]

    def _units(self) -> Codes:
        """Gives entries one id if they share a word, so that no word ends up in two splits."""
        owners = np.array([n for n, entry in enumerate(self.entries) for _ in entry])
        if self.rules == 1:
            return np.unique(owners)
        words = [word.casefold() for entry in self.entries for word in entry]
        joined = joined_units([owners, np.unique(words, return_inverse=True)[1]])
        firsts = owners[np.unique(joined, return_index=True)[1]][joined]
        return np.asarray(firsts[np.unique(owners, return_index=True)[1]])

    def split(
        self, name: str, seed: int, warnings: list[str], strata: Sequence[Codes] = ()
    ) -> dict[str, "Words"]:
        """Splits the words and templates into train, validation and test.

        If there are too few to split, the splits share them, with a warning.
        """
        entries = dict(enumerate(self.entries))
        part_of: dict[int, int] = {}
        units = self._units()
        for are_single in (True, False):
            chosen = np.array(
                [n for n, each in entries.items() if (len(each) == 1) == are_single], int
            )
            if len(set(units[chosen])) >= FEWEST_TO_SPLIT:
                parts = carve(units[chosen], [column[chosen] for column in strata], SHARES, seed)
                part_of |= dict(zip(chosen.tolist(), parts.tolist(), strict=True))
        if len(part_of) < len(entries):
            warnings.append(
                f"concepts.{name}: fewer than {FEWEST_TO_SPLIT} words or groups cannot be split, "
                "so the scores are on words that the fit saw. Add more, to test it on others."
            )
        templates = self._split_templates(name, seed, warnings)
        return {
            part: replace(
                self,
                entries=[each for n, each in entries.items() if part_of.get(n, place) == place],
                templates=templates[place],
            )
            for place, part in enumerate(PARTS)
        }

    def _split_templates(self, name: str, seed: int, warnings: list[str]) -> list[list[str]]:
        order = np.random.default_rng(seed).permutation(len(self.templates))
        shuffled = [self.templates[n] for n in order]
        if len(shuffled) >= len(PARTS):
            held = max(1, round(SHARES[1] * len(shuffled)))
            return [shuffled[2 * held :], shuffled[:held], shuffled[held : 2 * held]]
        if shuffled:
            sharing = (
                "all splits share it" if len(shuffled) == 1 else "train and validation share one"
            )
            warnings.append(
                f"concepts.{name}: with {len(shuffled)} of them, the templates cannot be split "
                f"three ways, so {sharing}. An edit holds up better with 20 varied templates."
            )
        return [shuffled[:1], shuffled[:1], shuffled[-1:]]
