"""Putting a discovered concept into words."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from cct.core.errors import InputError, first_line
from cct.core.labels import Codes, contingency
from cct.data.variants.places import texts_of
from cct.sources.source import Source
from cct.spec.schema import DiscoverSpec
from cct.survey.naming.effects import descriptions
from cct.survey.naming.images import image_properties, usable_families
from cct.survey.naming.texts_and_tables import row_properties, text_properties
from cct.workflows.new_head.planning.shared_shortcut import Pool

NAMED_ROWS = {"images": 64, "text": 1000, "table": 1000}
"""A description rests on this many rows. Scoring an image takes a quarter of a second on a CPU."""

NAMED_PROPERTIES = {"images": 1, "text": 3, "table": 2}
"""A class is described by at most this many properties. An image's phrases mostly overlap."""

NOUNS = {"images": "pictures", "text": "texts"}
MOST_CLASSES = 4
"""A description speaks of at most this many classes."""


def _both_sides(codes: Codes, target: Codes, usual: Codes, count: int) -> Codes:
    """Pick rows evenly from each class's rows with its usual value, and from its other rows."""
    order = np.random.default_rng(0).permutation(len(codes))
    sides = 2 * target + (codes != usual[target])
    turns = pd.Series(sides[order]).groupby(sides[order]).cumcount().to_numpy()
    return order[np.argsort(turns, kind="stable")[:count]]


def _properties(
    pool: Pool, rows: Codes, source: Source, wanted: DiscoverSpec, device: torch.device
) -> pd.DataFrame:
    inputs, modality = pool.inputs(pool.rows[rows]), pool.dataset.codebook.modality.name
    if modality == "table":
        return row_properties(pd.concat(inputs, ignore_index=True))
    items = [source.encoder.read(each)[0] for each in inputs]
    if modality == "text":
        return text_properties([" ".join(texts_of(each)) for each in items])
    families = usable_families(wanted.phrases, pool.dataset.schema.classes)
    try:
        return image_properties(str(wanted.namer).removeprefix("hf:"), items, families, device)
    except Exception as error:  # Libraries raise many kinds of error for a model that is missing.
        raise InputError(
            f"The shortcut has no description, because {wanted.namer} could not be run "
            f"({first_line(error)}). Name another SigLIP model in `discover.namer`, or set it to "
            "false."
        ) from error


def _sentence(classes: Sequence[Any], said: list[str | None], noun: str) -> str | None:
    told = [(name, each) for name, each in zip(classes, said, strict=True) if each][:MOST_CLASSES]
    if not told:
        return None
    clauses = [f"Most “{told[0][0]}” {noun} {told[0][1]}"]
    clauses += [f"most “{name}” {noun} {each}" for name, each in told[1:]]
    return f"{', '.join(clauses[:-1])}, and {clauses[-1]}." if clauses[1:] else f"{clauses[0]}."


def described(
    found: dict[str, Any], pool: Pool, source: Source, wanted: DiscoverSpec, device: torch.device
) -> dict[str, Any]:
    """Return a concept's `description`, and `by_class`: what most rows of each class are like."""
    dataset, target = pool.dataset, pool.labels.target
    modality, classes = dataset.codebook.modality.name, dataset.schema.classes
    if modality not in NAMED_ROWS or (modality == "images" and not wanted.namer):
        return {}
    codes = np.concatenate([found["codes"][split] for split in dataset.splits])[pool.rows]
    train = np.array(found["codes"]["train"])
    counts = contingency(
        dataset.splits["train"].labels.target, train, len(classes), train.max() + 1
    )
    usual = counts.argmax(1)
    rows = _both_sides(codes, target, usual, NAMED_ROWS[modality])
    properties = _properties(pool, rows, source, wanted, device)
    named = descriptions(properties, codes[rows], target[rows], NAMED_PROPERTIES[modality])
    of_values = dict(enumerate(named))
    is_most = 2 * counts.max(1) > counts.sum(1)
    said = [of_values.get(v) if most else None for v, most in zip(usual, is_most, strict=True)]
    return {"description": _sentence(classes, said, NOUNS.get(modality, "rows")), "by_class": said}
