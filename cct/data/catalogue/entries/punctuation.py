"""The same text with another ending, and half of the time without its commas."""

import re

import numpy as np

from cct.data.catalogue.entry import TextChange


def _repunctuated(text: str, rng: np.random.Generator) -> str:
    start = text.rstrip(".!? \n")
    ending = text[len(start) :].strip()
    endings = ("?", "??", "?!") if "?" in ending else ("", ".", "!", "...")
    others = [each for each in endings if each != ending]
    if rng.random() < 0.5:
        start = re.sub(r" ?,(?= )", "", start)
    return start + others[rng.integers(len(others))]


ENTRY = TextChange(
    title="punctuation", rightful="a model that grades writing or its tone", change=_repunctuated
)
