"""Words that should not matter: reading them, splitting them, and putting them into texts."""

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
FEWEST_TO_SPLIT = 10
SWAPS_OF_A_TEXT = 3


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


def _like(word: str, original: str, text: str) -> str:
    """`word`, in the letter case of the word that it replaces."""
    if len(original) > 1 and text.isupper():
        return word.upper()
    if text.islower():
        return word.lower()
    return word[:1].upper() + word[1:] if original[:1].isupper() else word


def _whole(word: str) -> str:
    """A pattern for the word, but not as a part of a longer one."""
    before, after = (not UNSPACED.match(end) for end in (word[0], word[-1]))
    return r"(?<!\w)" * before + re.escape(word) + r"(?!\w)" * after


@dataclass(frozen=True)
class Words:
    entries: list[Entry]
    templates: list[str]
    rules: int = field(default=RULES, repr=False)
    """The spec's `data.rules`. The first swapped every match, and split entries as listed."""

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
        """The words that stand in for each other: each group, and all single words together."""
        singles = tuple(entry[0] for entry in self.entries if len(entry) == 1)
        return [entry for entry in (*self.entries, singles) if len(entry) > 1]

    @cached_property
    def _places(self) -> dict[str, tuple[Entry, int]]:
        found = [(w.casefold(), (s, place)) for s in self.sets for place, w in enumerate(s)]
        return dict(reversed(found))

    @cached_property
    def _ambiguous(self) -> set[str]:
        """Words in two groups. Nothing tells whether "her" stands for "him" or for "his"."""
        groups = {frozenset(map(str.casefold, each)) for each in self.sets}
        counts = Counter(word for group in groups for word in group)
        return {word for word, count in counts.items() if count > 1}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = sorted({word for each in self.sets for word in each}, key=lambda w: (-len(w), w))
        return re.compile("|".join(map(_whole, words)), re.IGNORECASE)

    def _place_of(self, found: re.Match[str]) -> tuple[Entry, int] | None:
        """A match's set and place. None if it only has a word's letters, as "us" has of "US"."""
        place = self._places.get(found[0].casefold())
        if place is None or self.rules == 1:
            return place
        listed, text = place[0][place[1]], found.string
        if len(listed) > 1 and listed.isupper():
            return place if found[0] == listed and not text.isupper() else None
        is_common_noun = listed[0].isupper() and found[0].islower() and not text.islower()
        return None if is_common_noun else place

    def first_in(self, text: str) -> tuple[re.Match[str], Entry, int] | None:
        """The first of the words that the text holds, its set, and its place there."""
        for found in self._pattern.finditer(text):
            if (place := self._place_of(found)) is not None:
                return found, *place
        return None

    def can_swap(self, text: str) -> bool:
        """Whether the text holds some of the words, and none that is ambiguous."""
        held = {f[0].casefold() for f in self._pattern.finditer(text) if self._place_of(f)}
        return bool(held) and (self.rules == 1 or held.isdisjoint(self._ambiguous))

    def swapped(self, text: str, steps: int) -> str:
        """With each word replaced by the one that stands `steps` further on in its set."""

        def other(found: re.Match[str]) -> str:
            if (known := self._place_of(found)) is None:
                return found[0]
            words, place = known
            return _like(words[(place + steps) % len(words)], found[0], text)

        return self._pattern.sub(other, text)

    def variants_of(self, text: str, rng: np.random.Generator) -> list[str]:
        """The text and a few swaps of it; nothing if it cannot be swapped."""
        if (first := self.first_in(text)) is None or not self.can_swap(text):
            return []
        steps = 1 + rng.permutation(len(first[1]) - 1)[:SWAPS_OF_A_TEXT]
        return [text, *(self.swapped(text, int(each)) for each in steps)]

    def _units(self) -> Codes:
        """For each entry, the first that it shares a word with, directly or through others."""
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
        """The words and templates of each of `PARTS`. Too few are shared, with a warning."""
        entries = dict(enumerate(self.entries))
        part_of: dict[int, int] = {}
        units = self._units()
        for are_single in (True, False):
            own = np.array(
                [n for n, each in entries.items() if (len(each) == 1) == are_single], int
            )
            if len(set(units[own])) >= FEWEST_TO_SPLIT:
                parts = carve(units[own], [column[own] for column in strata], SHARES, seed)
                part_of |= dict(zip(own.tolist(), parts.tolist(), strict=True))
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
