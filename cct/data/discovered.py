"""Adding automatically discovered concepts to a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cct.core.labels import Codes, Concept
from cct.data.codes import Coding
from cct.data.dataset import Dataset


def with_discovered(
    dataset: Dataset, found: Mapping[str, Mapping[str, Sequence[int] | Codes]]
) -> Dataset:
    """Adds the concepts in `found`, which maps each name to its labels in each split.

    A concept of the same name is replaced.
    """
    concepts = {c.name: c for c in dataset.schema.concepts}
    codings = dict(dataset.codebook.concepts)
    for name, codes in found.items():
        values = tuple(range(max(int(np.max(each)) for each in codes.values()) + 1))
        reference = int(np.bincount(codes["representative"]).argmax())
        concepts[name] = Concept(name=name, role="search", values=values, reference=reference)
        codings[name] = Coding(
            {name: None}, [str(dataset.codebook.layout.dialect.key(v)) for v in values]
        )
    splits = {}
    for part, split in dataset.splits.items():
        added = {name: np.asarray(codes[part], np.int64) for name, codes in found.items()}
        labels = replace(split.labels, concepts=split.labels.concepts | added)
        splits[part] = replace(split, labels=labels)
    schema = replace(dataset.schema, concepts=tuple(concepts.values()))
    return replace(
        dataset, splits=splits, codebook=replace(dataset.codebook, schema=schema, concepts=codings)
    )


def with_placeholders(dataset: Dataset, names: Sequence[str]) -> Dataset:
    """Adds random labels for concepts not yet discovered, so the spec can be checked first."""
    tosses = {
        name: {
            part: np.random.default_rng(number).permutation(len(split.labels)) % 2
            for part, split in dataset.splits.items()
        }
        for number, name in enumerate(names)
    }
    return with_discovered(dataset, tosses)
