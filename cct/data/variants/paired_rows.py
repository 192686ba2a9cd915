"""Representing a concept without a label column by pairs of rows that differ only in it.

This is for sweeps that train a new head. Every split but train gains changed copies of some of its
rows. A copy keeps its row's target, and the two rows of a pair get different concept values.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from cct.core.errors import InputError
from cct.core.labels import MISSING, Codes, Concept, Labels, pair_key
from cct.data.codes import Coding
from cct.data.dataset import Dataset, Split
from cct.data.definitions import definition_of
from cct.data.definitions.definition import Pair
from cct.data.hashes import short_hash
from cct.spec.schema import ConceptSpec

MOST_PAIRS = 500
"""A split gets at most this many generated pairs of inputs that differ only in a concept.

Each costs a pass through the feature extractor, and this many estimate a rate to about 0.04.
"""
CHECKED_ROWS = 3
"""A concept's transform is first tried on this many rows, to refuse one that changes nothing."""


def _labelled(labels: Labels, name: str, codes: Codes, pairs: Codes) -> Labels:
    numbers = np.where(pairs == MISSING, np.nan, pairs).astype(np.float32)[:, None]
    return replace(
        labels,
        concepts=labels.concepts | {name: codes},
        measurements=labels.measurements | {pair_key(name): numbers},
    )


def _hash(item: Any) -> int:
    is_text = isinstance(item, str | tuple)
    return short_hash(repr(item).encode(errors="replace") if is_text else bytes(item))


def _with_copies(
    split: Split, name: str, sides: Iterator[tuple[int, Pair]], unchanged: int
) -> Split:
    codes, pairs = np.full(len(split.labels), unchanged), np.full(len(split.labels), MISSING)
    added: list[tuple[int, int, Any]] = []
    for row, own in sides:
        for code, item in enumerate(own):
            if item is None:
                codes[row], pairs[row] = code, row
            else:
                added.append((row, code, item))
    rows, added_codes = (np.array([each[n] for each in added], np.int64) for n in (0, 1))
    items = np.empty((len(added), *split.inputs.shape[1:]), split.inputs.dtype)
    for place, (_, _, item) in enumerate(added):
        items[place] = item
    every = np.concatenate([np.arange(len(codes)), rows])
    labels = split.labels.take(every)
    for key in labels.measurements.keys() & map(pair_key, labels.concepts):
        labels.measurements[key][len(codes) :] = (
            np.nan
        )  # A row added for this concept is not paired with any row for the other concepts.
    return Split(
        np.concatenate([split.inputs, items]),
        _labelled(
            labels, name, np.concatenate([codes, added_codes]), np.concatenate([pairs, rows])
        ),
        np.concatenate([split.row_hashes, np.array(list(map(_hash, items)), np.uint64)]),
        split.places[every],
    )


def _from_column(split: Split, name: str, ids: Codes) -> Split:
    is_paired, is_later = (pd.Series(ids).duplicated(keep).to_numpy() for keep in (False, "first"))
    codes, pairs = (np.where(is_paired, each, MISSING) for each in (is_later, ids))
    return replace(split, labels=_labelled(split.labels, name, codes, pairs))


def with_variants(
    dataset: Dataset, name: str, given: ConceptSpec, pair_ids: dict[str, Codes], seed: int
) -> Dataset:
    """Adds a concept that is defined by pairs of inputs which differ only in it.

    If a column links such rows, `pair_ids` holds its ids for each split. Otherwise the pairs are
    generated.
    """
    codebook, warnings = dataset.codebook, list(dataset.warnings)
    modality, train = codebook.modality, dataset.splits["train"].inputs
    definition = definition_of(name, given, modality.name)
    encoder = cache(lambda: modality.encoder(train, codebook.layout, {}, None))

    def opener(cell: Any) -> Any:
        return encoder().read(cell[None] if isinstance(cell, np.ndarray) else [cell])[0]

    makers = definition.pair_makers(opener, seed, codebook.layout.rules, warnings)
    if makers is not None:
        definition.check([opener(cell) for cell in train[:CHECKED_ROWS]])

    def paired(part: str, split: Split) -> Split:
        if makers is None:
            return _from_column(split, name, pair_ids[part])
        rng, make = np.random.default_rng([seed, list(dataset.splits).index(part)]), makers(part)
        rows = rng.permutation(len(split.labels)).tolist()
        made = ((row, make(split.inputs[row], rng)) for row in rows)
        pairs = islice(
            ((row, pair) for row, pair in made if pair), 0 if part == "train" else MOST_PAIRS
        )
        return _with_copies(split, name, pairs, 0 if definition.keeps_original else MISSING)

    splits = {part: paired(part, split) for part, split in dataset.splits.items()}
    for part, split in splits.items():
        if part != "train" and not (split.labels.concepts[name] == 1).any():
            raise InputError(
                f"concepts.{name}: the {part} split has no pair of variants. {definition.advice}."
            )
    values = definition.value_names
    concept = Concept(name=name, role=given.role, values=values, reference=0, has_variants=True)
    schema = replace(dataset.schema, concepts=(*dataset.schema.concepts, concept))
    codings = codebook.concepts | {name: Coding({name: None}, list(values))}
    return replace(
        dataset,
        splits=splits,
        codebook=replace(codebook, schema=schema, concepts=codings),
        warnings=warnings,
        settled=dataset.settled | {"concepts": dataset.settled["concepts"] | {name: dict(given)}},
    )
