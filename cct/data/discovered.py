"""Adding automatically discovered concepts to a data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cct.core.labels import Codes, Concept, Value
from cct.data.codes import Coding
from cct.data.dataset import Dataset


def with_discovered(
    dataset: Dataset,
    found: Mapping[str, Mapping[str, Sequence[int] | Codes]],
    value_names: Mapping[str, Sequence[str]] = {},
) -> Dataset:
    """Adds the concepts in `found`, which maps each name to its labels in each split.

    A concept of the same name is replaced. Its values are numbered, unless `value_names` has them.
    """
    concepts = {c.name: c for c in dataset.schema.concepts}
    codings = dict(dataset.codebook.concepts)
    for name, codes in found.items():
        count = max(int(np.max(each)) for each in codes.values()) + 1
        values: tuple[Value, ...] = tuple(value_names.get(name, range(count)))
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
