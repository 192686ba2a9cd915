"""Measures how each listed word moves the model's output, before and after the edit."""

from collections import defaultdict
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cct.data.variants.places import texts_of
from cct.data.variants.text_variants import Variants
from cct.data.variants.words import PARTS
from cct.metrics.comparison import ComparedConcept
from cct.sources.backbone import Tensors
from cct.sources.whole.network import Network
from cct.workflows.in_place.examples import outputs_with
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.planning.word_variants import WordVariants

MOST_WORDS, MOST_GROUPS = 60, 20
"""The most words, and sets of words such as [he, she], in the report's table of word effects.

They come from the train, validation and test parts of the user's word list.
"""
TEXTS, CANDIDATE_TEXTS = 8, 40
"""Each word is tried in the 8 shortest of the 40 most natural test texts, which takes seconds."""


def _single_words(variants: WordVariants) -> list[Variants]:
    splits = variants.listed.splits
    mixed = chain.from_iterable(zip_longest(*(splits[part].singles for part in reversed(PARTS))))
    words = list(dict.fromkeys(filter(None, mixed)))[:MOST_WORDS]
    if len(words) < 2:
        return []
    if variants.listed.is_natural:
        places = sorted(variants.places[:CANDIDATE_TEXTS], key=lambda p: len("".join(p.texts)))
        return [variants.texts.in_place(place, words) for place in places[:TEXTS]]
    fills = [each.fill for each in islice(variants.in_templates(), TEXTS) if each.fill]
    return [Variants(words, list(map(fill, words)), fill) for fill in fills]


def _groups(variants: WordVariants) -> list[Variants]:
    listed = variants.listed
    if not listed.is_natural:
        return []
    every = replace(variants, listed=replace(listed, splits=dict.fromkeys(PARTS, listed.whole)))
    by_group = defaultdict[frozenset[str], list[Variants]](list)
    for row in sorted(every.swappable, key=lambda row: len("".join(texts_of(row)))):
        swapped = every.texts.swapped(row)
        by_group[frozenset(swapped.words)].append(swapped)
    return [each for own in islice(by_group.values(), MOST_GROUPS) for each in own[:TEXTS]]


def _deviations(network: Network, weights: Tensors, variants: Variants, size: int) -> Tensor:
    inputs = variants.inputs
    batches = (network.encode(inputs[n : n + size]) for n in range(0, len(inputs), size))
    outputs = torch.cat([outputs_with(network, weights, each).cpu() for each in batches])
    return outputs - outputs.mean(0)


def _likely_outputs(network: Network, concept: ComparedConcept, sample: Variants) -> list[int]:
    """Return the classes or tokens that the report may show: the `contrast`, or the likeliest."""
    outputs = outputs_with(network, {}, network.encode(sample.inputs[:1])).cpu()
    return concept.compared(network.output, outputs, torch.zeros(1, dtype=torch.long))[0].tolist()


@torch.no_grad()
def word_effects(problem: EditProblem, network: Network, weights: Tensors) -> list[dict[str, Any]]:
    """Measure how each listed word moves the output before and after the edit, for `summary.json`.

    A word's effect is the output on a text with it, minus the mean over that text's variants.
    """
    described, size = [], problem.spec.source.batch_size or 1
    for listed in problem.concepts.word_lists:
        rng, inputs = np.random.default_rng(0), problem.rows.splits["test"].inputs
        variants = WordVariants(listed, "test", inputs, network.per_token, rng)
        groups = [*_single_words(variants), *_groups(variants)] if listed.unkept else []
        if not groups:
            continue
        concept = problem.schema.concepts[listed.unkept[0]]
        columns = _likely_outputs(network, concept, groups[0])
        before, after = (
            torch.cat([_deviations(network, own, each, size)[:, columns] for each in groups])
            for own in ({}, weights)
        )
        names = [network.output_name(column) for column in columns]
        title, measure = network.output.leaning(before, names.__getitem__)
        effects = pd.DataFrame(
            {
                "word": [word for each in groups for word in each.words],
                "before": measure(before).double(),
                "after": measure(after).double(),
            }
        )
        table = effects.groupby("word", as_index=False).mean().sort_values("before")
        fitted = [word for entry in listed.splits["train"].entries for word in entry]
        table["held_out"] = ~table["word"].isin(fitted)
        described.append(
            {"concept": concept.name, "measure": title, "words": table.to_dict("records")}
        )
    return described
