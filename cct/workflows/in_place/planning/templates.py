"""Pairing a split's templates with the words that go into them."""

from collections.abc import Iterator

import numpy as np

from cct.data.modalities.modality import Inputs
from cct.data.variants.words import Words

CONTEXT_WORDS = 8
"""At most this many words of ordinary text are put before a template, to keep batches short."""
WORDS_IN_A_FITTED_GROUP, WORDS_IN_A_SCORED_GROUP = 8, 96
"""The most words to put into one template, in training and in evaluation.

The first is small, so that a training step sees two templates. The second fits a whole word list.
"""


def _in_context(template: str, inputs: Inputs, part: str, rng: np.random.Generator) -> str:
    """Put a piece of ordinary text before half of the training templates, for variety."""
    text = inputs[rng.integers(len(inputs))]
    if part != "train" or not isinstance(text, str) or rng.random() < 0.5:
        return template
    words = text.replace("{}", "").split()
    start = rng.integers(max(1, len(words) - CONTEXT_WORDS))
    return " ".join([*words[start : start + rng.integers(2, CONTEXT_WORDS + 1)], template])


def templates_with_words(
    words: Words, inputs: Inputs, part: str, rng: np.random.Generator
) -> Iterator[tuple[str, list[str]]]:
    """Yield templates, each with the words to put in it. For training, repeat them forever."""
    most = WORDS_IN_A_FITTED_GROUP if part == "train" else WORDS_IN_A_SCORED_GROUP
    while words.templates:
        groups = [
            (template, [own[n] for n in chunk])
            for own in words.sets
            for template in words.templates
            for chunk in np.array_split(rng.permutation(len(own)), -(-len(own) // most))
        ]
        for n in rng.permutation(len(groups)):
            yield _in_context(groups[n][0], inputs, part, rng), groups[n][1]
        if part != "train":
            return
