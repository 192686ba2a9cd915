"""A concept that a list of interchangeable words defines."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cct.data.definitions.definition import Definition, Opener, Pair, PairMaker
from cct.data.variants.places import PlaceFinder
from cct.data.variants.scored_words import read_scored_words
from cct.data.variants.words import Words, read_templates


def _reworded(words: Words, row: Any, rng: np.random.Generator) -> Pair | None:
    """Makes two versions of a text, with a word from each half of the concept's word list.

    A listed word in the text is swapped if possible. Otherwise a word of the catalogue is put in,
    or a filled-in template is appended. Failing those, the result is None.
    """
    text, *second = (row,) if isinstance(row, str) else row
    if (found := words.first_in(text)) and words.can_swap(text):
        _, own, place = found
        half = (len(own) + 1) // 2
        other = rng.integers(half, len(own)) if place < half else rng.integers(half)
        swapped = words.swapped(text, int(other) - place)
        sides: list[str | None] = [None, swapped] if place < half else [swapped, None]
    elif words.grammar and words.singles:
        fill, half = (
            PlaceFinder(words, words.grammar.frames).place_in(text, rng).filled,
            len(words.singles) // 2,
        )
        places = (rng.integers(half), rng.integers(half, len(words.singles)))
        sides = [fill(words.singles[n]) for n in places]
    elif words.templates:
        own = words.sets[rng.integers(len(words.sets))]
        template = words.templates[rng.integers(len(words.templates))]
        half = (len(own) + 1) // 2
        places = (rng.integers(half), rng.integers(half, len(own)))
        sides = [f"{text} {words.fill(template, own[n])}" for n in places]
    else:
        return None
    first, last = ((each, *second) if second and each else each for each in sides)
    return first, last


class WordDefinition(Definition):
    modality = "text"
    value_names = ("earlier words", "later words")
    writes_inputs = True
    advice = "Add `templates`"
    is_for_language_models = False
    """Whether the words go only into templates, which have [MASK] where the model answers."""

    def split_words(self, seed: int, rules: int, warnings: list[str]) -> dict[str, Words]:
        """Reads the words and templates, and divides them among train, validation and test.

        Words that come with a numeric score are sorted by it, lowest first.
        """
        name, given = self.name, self.given
        if given.value is None:
            return Words.read(name, given, warnings, rules).split(name, seed, warnings)
        words, values = read_scored_words(Path(str(given.words)), {name: given.value}, warnings)
        order = np.argsort(values[name][:, 0], kind="stable")
        ranked = Words([(words[n],) for n in order], read_templates(name, given, warnings), rules)
        return ranked.split(name, seed, warnings)

    def pair_makers(
        self, opener: Opener, seed: int, rules: int, warnings: list[str]
    ) -> Callable[[str], PairMaker]:
        splits = self.split_words(seed, rules, warnings)
        return lambda part: partial(_reworded, splits.get(part, splits["train"]))
