"""The same text in lower case, in capitals, or with each word capitalised."""

import string

import numpy as np

from cct.data.catalogue.entry import TextChange


def _recased(text: str, rng: np.random.Generator) -> str:
    others = [
        each for each in (text.lower(), text.upper(), string.capwords(text, " ")) if each != text
    ]
    return others[rng.integers(len(others))] if others else text


ENTRY = TextChange(
    title="letter case", rightful="a model that should notice shouting, or names", change=_recased
)
