"""For a new head: concepts without a label column, as pairs of rows that differ only in them.

The splits other than train gain changed copies of some of their rows. A copy has its row's target,
and the concept's two values tell the two sides of a pair apart.
"""

import io
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cct.core.errors import InputError
from cct.core.labels import MISSING, Codes, Concept, Labels, pair_key
from cct.data.codes import Coding
from cct.data.dataset import Dataset, Split
from cct.data.hashes import short_hash
from cct.data.variants.scored_words import read_scored_words
from cct.data.variants.transforms import Transform
from cct.data.variants.words import Words, fill, read_templates
from cct.spec.schema import ConceptSpec

MOST_PAIRS = 500
LONGEST_SIDE = 640
VALUES = {
    "transform": ("unchanged", "changed"),
    "words": ("earlier words", "later words"),
    "pairs": ("first", "other"),
}

Sides = tuple[Any, Any]
"""The inputs with the concept's first and second value. None stands for the row as it is."""


def _transformed(
    transform: Transform, read: Callable[[Any], Any], row: Any, rng: np.random.Generator
) -> Sides:
    is_array = isinstance(row, np.ndarray)
    changed = transform(image := read(row[None] if is_array else [row])[0], rng)
    if is_array:
        return None, np.asarray(changed.resize(image.size))
    changed.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    changed.save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return None, encoded.getvalue()


def _reworded(words: Words, row: Any, rng: np.random.Generator) -> Sides | None:
    """A text that cannot be swapped is followed by a template with one of the words."""
    text, *second = (row,) if isinstance(row, str) else row
    if (found := words.first_in(text)) and words.can_swap(text):
        _, own, place = found
        half = (len(own) + 1) // 2
        other = rng.integers(half, len(own)) if place < half else rng.integers(half)
        swapped = words.swapped(text, int(other) - place)
        sides: list[str | None] = [None, swapped] if place < half else [swapped, None]
    elif words.templates:
        own = words.sets[rng.integers(len(words.sets))]
        template = words.templates[rng.integers(len(words.templates))]
        half = (len(own) + 1) // 2
        places = (rng.integers(half), rng.integers(half, len(own)))
        sides = [f"{text} {fill(template, own[n])}" for n in places]
    else:
        return None
    first, last = ((each, *second) if second and each else each for each in sides)
    return first, last


def _words(
    name: str, given: ConceptSpec, seed: int, rules: int, warnings: list[str]
) -> dict[str, Words]:
    if given.value is None:
        return Words.read(name, given, warnings, rules).split(name, seed, warnings)
    words, values = read_scored_words(Path(str(given.words)), {name: given.value}, warnings)
    ranked: list[tuple[str, ...]] = [
        (words[n],) for n in np.argsort(values[name][:, 0], kind="stable")
    ]
    return Words(ranked, read_templates(name, given, warnings), rules).split(name, seed, warnings)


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
    split: Split, name: str, sides: Iterator[tuple[int, Sides]], unchanged: int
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
        labels.measurements[key][len(codes) :] = np.nan  # A copy is in no other concept's pair.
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
    """`pair_ids` has each split's codes of the concept's column `pairs`, if it has one."""
    way, codebook, warnings = given.defined_by, dataset.codebook, list(dataset.warnings)
    modality, train = codebook.modality, dataset.splits["train"].inputs
    if (
        needed := {"words": "text", "transform": "images"}.get(way, modality.name)
    ) != modality.name:
        raise InputError(f"concepts.{name}: `{way}` is for data of the kind {needed}.")
    if given.contrast:
        raise InputError(f"concepts.{name}.contrast is for `space.transfer: in_place`. Remove it.")
    if way == "transform":
        transform, read = (
            Transform.of(name, given),
            modality.encoder(train, codebook.layout, {}, None).read,
        )
        transform.check_changes(read(train[:3]))
    words = _words(name, given, seed, codebook.layout.rules, warnings) if way == "words" else {}

    def paired(part: str, split: Split) -> Split:
        if way == "pairs":
            return _from_column(split, name, pair_ids[part])
        rng = np.random.default_rng([seed, list(dataset.splits).index(part)])
        make = (
            partial(_reworded, words.get(part, words["train"]))
            if way == "words"
            else partial(_transformed, transform, read)
        )
        made = (
            (n, make(split.inputs[n], rng)) for n in rng.permutation(len(split.labels)).tolist()
        )
        sides = islice(((n, own) for n, own in made if own), 0 if part == "train" else MOST_PAIRS)
        return _with_copies(split, name, sides, 0 if way == "transform" else MISSING)

    splits = {part: paired(part, split) for part, split in dataset.splits.items()}
    for part, split in splits.items():
        if part != "train" and not (split.labels.concepts[name] == 1).any():
            fix = (
                "Add `templates`" if way == "words" else "Give variants of one input the same value"
            )
            raise InputError(f"concepts.{name}: the {part} split has no pair of variants. {fix}.")
    concept = Concept(
        name=name, role=given.role, values=VALUES[way], reference=0, has_variants=True
    )
    schema = replace(dataset.schema, concepts=(*dataset.schema.concepts, concept))
    codings = codebook.concepts | {name: Coding({name: None}, list(VALUES[way]))}
    return replace(
        dataset,
        splits=splits,
        codebook=replace(codebook, schema=schema, concepts=codings),
        warnings=warnings,
        settled=dataset.settled | {"concepts": dataset.settled["concepts"] | {name: dict(given)}},
    )
