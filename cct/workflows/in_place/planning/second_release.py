"""Resumes a weight-editing sweep that was started by release 0.2."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from cct.core.errors import InputError
from cct.core.labels import MISSING
from cct.data.modalities.modality import Inputs
from cct.data.variants.places import texts_of
from cct.data.variants.text_variants import Variants
from cct.data.variants.words import Words
from cct.outputs import OUTPUTS
from cct.outputs.tokens import TokenOutput
from cct.records.migrations import second_release_tokens
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network
from cct.workflows.in_place.planning.rows import Draft, Mark, Row, itself, packed
from cct.workflows.in_place.planning.templates import templates_with_words
from cct.workflows.in_place.planning.word_variants import WordVariants

FITTED_BATCHES, MOST_SWAPPED_TEXTS = 100, 100
MOST_SCORED_VARIANTS = {"validation": 400, "test": 1200}
"""Release 0.2's limits on training batches, texts with swapped words, and filled templates.

A sweep that it began keeps these limits, so that old and new trials are scored on the same rows.
"""


def as_started(network: Network, max_tokens: int | None) -> Network:
    """Configure the model as release 0.2 did, or refuse if that release ran it incorrectly."""
    if not isinstance(network, HuggingFaceNetwork) or network.reads_images:
        return network
    is_an_embedder = network.output is OUTPUTS["embedding"]
    (text, *_), tokenizer = network.probes(), network.preprocessor
    has_end_token = network.encode([text])["input_ids"][0].tolist() != tokenizer(text)["input_ids"]
    needs_its_pad_token = getattr(network.model.config, "pad_token_id", None) is None
    if is_an_embedder or has_end_token or (network.runs_rows_alone and not needs_its_pad_token):
        raise InputError(
            "This sweep was begun by cct 0.2, which read this model otherwise than transformers "
            "does, so its trials cannot be built on. Its results and its winner still open. Run "
            "the spec again without `data.rules`, with another --out."
        )
    usual = min(second_release_tokens(network.loader), tokenizer.model_max_length)
    arguments = network.describe()["arguments"] | {"max_tokens": max_tokens or usual}
    earlier = HuggingFaceNetwork(**arguments | {"settings": None})
    earlier.take_state(network.packed().tensors)
    return earlier.freeze()


def _swapped(
    words: Words, inputs: Inputs, per_token: TokenOutput | None, rng: np.random.Generator
) -> Iterator[list[Any]]:
    if per_token and per_token.needs_a_mask:
        return
    for row in inputs:
        text, *second = texts_of(row)
        if per_token and (first := words.first_in(text)):
            text = per_token.around_word(text, first.found.end(), rng)
        if variants := words.variants_of(text, rng):
            yield [(each, *second) if second else each for each in variants]


def word_variants_as_started(variants: WordVariants, size: int) -> list[Draft]:
    """Build a word list's batches as release 0.2 did, mostly from templates."""
    listed, part, inputs, rng = variants.listed, variants.part, variants.inputs, variants.rng
    words, groups, count = listed.splits[part], list[Draft](), 0
    for template, own in templates_with_words(words, inputs, part, rng):
        if count >= MOST_SCORED_VARIANTS.get(part, FITTED_BATCHES * size):
            break
        filled = Variants(own, [words.fill(template, word) for word in own], None)
        groups.append(variants.rows(filled, len(groups), str))
        count += len(own)
    if not any(listed.values.values()):
        for texts in islice(_swapped(words, inputs, variants.per_token, rng), MOST_SWAPPED_TEXTS):
            marks = dict.fromkeys(listed.values, Mark(len(groups), MISSING))
            groups.append([Row(partial(itself, text), marks) for text in texts])
    return packed(groups, size)
