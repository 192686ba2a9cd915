"""Lists of words that a model should ignore, with the templates that they go into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from cct.core.errors import InputError
from cct.core.labels import Codes
from cct.data.codes import joined_units
from cct.data.splits import carve
from cct.data.variants.english import is_english, with_article_for
from cct.data.variants.grammar import Grammar
from cct.data.variants.swaps import Listed, PlainSwapper, Swapper
from cct.data.variants.word_files import SLOT, Entry, read_entries, read_template_file
from cct.spec.schema import RULES, ConceptSpec

PARTS = ("train", "validation", "test")
SHARES = (0.6, 0.2, 0.2)
"""Most words and templates go to training, and the rest test the edit on words it has not seen."""
FEWEST_TO_SPLIT = 10
"""A word list is divided among the splits only if it has at least this many entries.

With fewer, validation and test would not each get the two words that a swap needs.
"""
SWAPS_OF_A_TEXT = 3
"""A text gets at most this many swapped copies, since each one costs a forward pass."""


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


def all_splits(splits: Mapping[str, "Words"]) -> "Words":
    """Return the words of all splits as one list."""
    entries = dict.fromkeys(entry for words in splits.values() for entry in words.entries)
    return replace(splits["train"], entries=list(entries), held_out=())


@dataclass(frozen=True)
class Words:
    entries: list[Entry]
    templates: list[str]
    rules: int = field(default=RULES, repr=False)
    """The version of cct's rules for reading data.

    Version 1 ignored letter case, and could put one word in two splits.
    """
    held_out: Sequence[Entry] = field(default=(), repr=False)
    """The list's groups of words, such as [he, she], that are reserved for other splits."""
    grammar: Grammar | None = field(default=None, repr=False)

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
        return [entry for entry in (*self.entries, self.singles) if len(entry) > 1]

    @cached_property
    def singles(self) -> Entry:
        """The words that belong to no group such as [he, she], and can all replace each other."""
        return tuple(entry[0] for entry in self.entries if len(entry) == 1)

    @cached_property
    def groups(self) -> "Words":
        """The list without its single words, which leaves the groups such as [he, she]."""
        return replace(self, entries=[entry for entry in self.entries if len(entry) > 1])

    @cached_property
    def sampled(self) -> dict[str, int]:
        """Numbers the words that are a sample of a larger set, so that intervals resample them.

        A pair such as [he, she] is no sample. The plural nouns of the catalogue's lists are one.
        """
        plurals = [word for entry in self.entries if len(entry) > 2 for word in entry]
        words = [*self.singles, *(plurals if self.grammar else ())]
        return {word: number for number, word in enumerate(words)}

    @cached_property
    def _swapper(self) -> PlainSwapper:
        return PlainSwapper(self.sets) if self.rules == 1 else Swapper(self.sets, self.held_out)

    def all_in(self, text: str) -> list[Listed]:
        return list(self._swapper.matches(text))

    def first_in(self, text: str) -> Listed | None:
        """Find the first listed word in the text."""
        return next(self._swapper.matches(text), None)

    def is_in(self, row: str | Sequence[str]) -> bool:
        """Whether a text, or either text of a pair, has a listed word."""
        return any(map(self.first_in, [row] if isinstance(row, str) else row))

    def swapped(self, text: str, steps: int) -> str | None:
        """Replace each listed word by the word `steps` further on in its set, if that is safe."""
        return self._swapper.swapped(text, steps)

    def can_swap(self, text: str) -> bool:
        return self.swapped(text, 1) is not None

    def variants_of(self, text: str, rng: np.random.Generator) -> list[str]:
        """Return the text and a few copies with swapped words, or nothing if none can be made."""
        first = self.first_in(text)
        if first is None or not self.can_swap(text):
            return []
        steps = 1 + rng.permutation(len(first.words) - 1)[:SWAPS_OF_A_TEXT]
        return [text, *filter(None, (self.swapped(text, int(each)) for each in steps))]

    @cached_property
    def _has_articles(self) -> bool:
        return self.rules > 1 and is_english(" ".join(self.templates))

    def fill(self, template: str, word: str) -> str:
        """Put the word into the template's slots, with "a" or "an" as it needs."""
        *starts, end = template.split(SLOT)
        if self._has_articles:
            starts = [with_article_for(start, word) for start in starts]
        return word.join([*starts, end])

    def _units(self) -> Codes:
        """Gives entries one id if they share a word, so that no word ends up in two splits."""
        owners = np.array([n for n, entry in enumerate(self.entries) for _ in entry])
        if self.rules == 1:
            return np.unique(owners)
        words = [word.casefold() for entry in self.entries for word in entry]
        together = joined_units([owners, np.unique(words, return_inverse=True)[1]])
        firsts = owners[np.unique(together, return_index=True)[1]][together]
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
                held_out=[
                    each
                    for n, each in entries.items()
                    if len(each) > 1 and part_of.get(n, place) != place
                ],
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
