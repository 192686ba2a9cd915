"""The same text with a few letters swapped, dropped or doubled."""

import re

import numpy as np

from cct.data.catalogue.entry import TextChange

WORDS_FOR_EACH_TYPO = 15
"""One longer word in this many gets a typo, and at least one does. The text stays easy to read."""


def _mistyped(text: str, rng: np.random.Generator) -> str:
    words = list(re.finditer(r"[^\W\d_]{4,}", text))
    chosen = rng.permutation(len(words))[: 1 + len(words) // WORDS_FOR_EACH_TYPO]
    for number in sorted(chosen, reverse=True):
        at = rng.integers(words[number].start() + 1, words[number].end() - 1)
        first, second = text[at], text[at + 1]
        slips = (second + first, second, first + first + second)
        text = text[:at] + slips[rng.integers(len(slips))] + text[at + 2 :]
    return text


ENTRY = TextChange(
    title="typos",
    rightful="a model that grades writing",
    cannot_be_mended="A typo hides a word. Correct the spelling first, or train on typos.",
    change=_mistyped,
)
