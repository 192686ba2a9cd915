"""Augments a small set of ordinary texts by splicing them together.

An edit fitted on only a few texts would change the model's outputs on all other texts.
"""

from collections.abc import Iterator, Sequence

import numpy as np

WORDS_FOR_EACH_REPLACED = 8
"""One word in this many is replaced, which widens the vocabulary and still leaves a sentence."""


def spliced_texts(
    texts: Sequence[str], vocabulary: Sequence[str], rng: np.random.Generator
) -> Iterator[str]:
    """Yield, without end, one text's start joined to another's end, with a few words replaced."""
    while True:
        first, second = (texts[n].split() for n in rng.integers(len(texts), size=2))
        share = rng.uniform(0.2, 0.8)
        words = first[: round(share * len(first))] + second[round(share * len(second)) :]
        is_replaced = rng.random(len(words)) < bool(vocabulary) / WORDS_FOR_EACH_REPLACED
        for place in np.flatnonzero(is_replaced):
            words[place] = vocabulary[int(rng.integers(len(vocabulary)))]
        yield " ".join(words) or texts[0]
