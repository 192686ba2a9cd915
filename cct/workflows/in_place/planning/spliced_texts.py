"""More ordinary texts, made from a few. An edit that saw only the few would drift on all others."""

from collections.abc import Iterator, Sequence

import numpy as np

WORDS_FOR_EACH_STRANGER = 8


def spliced_texts(
    texts: Sequence[str], vocabulary: Sequence[str], rng: np.random.Generator
) -> Iterator[str]:
    """Without end: the start of one text and the end of another, with a few words replaced."""
    while True:
        first, second = (texts[n].split() for n in rng.integers(len(texts), size=2))
        share = rng.uniform(0.2, 0.8)
        words = first[: round(share * len(first))] + second[round(share * len(second)) :]
        strangers = rng.random(len(words)) < bool(vocabulary) / WORDS_FOR_EACH_STRANGER
        for place in np.flatnonzero(strangers):
            words[place] = vocabulary[int(rng.integers(len(vocabulary)))]
        yield " ".join(words) or texts[0]
