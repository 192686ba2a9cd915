"""Reading the user's typical inputs, on which editing the weights should not change the outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.core import limits
from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, Codes
from cct.data.codes import joined_units, read_columns, read_measurements, read_units
from cct.data.gather import RawRows, gather
from cct.data.hashes import digest
from cct.data.kinds import kind_of
from cct.data.layout import Layout
from cct.data.modalities.modality import Inputs
from cct.data.splits import PARTS, REPRESENTATIVE, TRAIN, carve, within_limits
from cct.data.tables.dialect import fold
from cct.data.variants.scored_words import Values, indicators
from cct.spec.schema import ConceptSpec, Spec

SHARES = {"train": 0.5, "validation": 0.2, "test": 0.3}
"""The default share of the rows in each split.

Test gets a large share, for narrow confidence intervals. Training can spare the rows, because it
also uses generated texts.
"""
FEWEST_ROWS = 4
"""A split needs this many rows for a usable standard error of the change in the model's outputs."""
MOST_VALUES = 20
"""A concept's label column may have at most this many distinct values.

The edit removes one direction from the activations per value, so more would erase too much.
"""


@dataclass(frozen=True)
class OrdinarySplit:
    inputs: Inputs
    hashes: NDArray[np.uint64]
    units: Codes
    labels: Codes
    """Each row's label as an index into the model's classes, or `MISSING` if it has none."""
    pairs: dict[str, Codes]
    values: dict[str, Values]
    """The rows' values of each concept that a label column defines."""

    def __len__(self) -> int:
        return len(self.units)

    def digest(self) -> str:
        return digest(
            self.hashes, self.units, self.labels, *self.pairs.values(), *self.values.values()
        )


@dataclass(frozen=True)
class OrdinaryRows:
    layout: Layout
    splits: dict[str, OrdinarySplit]
    rows_read: int
    warnings: list[str]


def _gathered(spec: Spec, *, may_be_a_pair: bool) -> RawRows:
    columns = {
        name: ConceptSpec(role="keep", columns=[given.pairs] if given.pairs else given.columns)
        for name, given in spec.concepts.items()
        if given.pairs or not given.has_variants
    }
    data = spec.data if spec.data.target else spec.data.model_copy(update={"task": "none"})
    return gather(
        spec.model_copy(update={"data": data, "concepts": columns}), may_be_a_pair=may_be_a_pair
    )


def class_labels(
    frame: pd.DataFrame, layout: Layout, classes: Sequence[str], names: Mapping[str, int]
) -> Codes:
    """Match the target's values to the model's classes, by name or else by number from 0."""
    if not layout.target:
        return np.full(len(frame), MISSING)
    read = read_columns(
        frame, {layout.target: None}, layout.dialect, class_names=layout.class_names
    )
    numbers = {str(code): code for code in range(len(classes) or limits.CLASSES)}
    for known, given in ((names, read.values), (numbers, read.values), (numbers, read.keys)):
        if all(fold(value) in known for value in given):
            return np.array([*(known[fold(value)] for value in given), MISSING])[read.codes]
    unknown = [value for value in read.values if fold(value) not in {*names, *numbers}]
    raise InputError(
        f"data.target: the model has no class {listing(map(repr, unknown or read.values), 5)}. "
        f"Its classes are {listing(classes, 8)}. Use those names or their numbers from 0, or "
        "remove `data.target`: labels are optional."
    )


def _values(rows: RawRows, name: str, given: ConceptSpec) -> Values:
    columns, dialect = given.columns or [name], rows.layout.dialect
    if given.continuous or given.bins:
        values = read_measurements(rows.frame, columns, rows.layout)
    else:
        read = read_columns(rows.frame, dict.fromkeys(columns), dialect, one_of=given.one_of)
        if len(read.values) > MOST_VALUES:
            raise InputError(
                f"concepts.{name} has {len(read.values):,} values, past the limit of "
                f"{MOST_VALUES}. For a number, set `continuous: true`. Otherwise merge rare values."
            )
        values = indicators(read.codes)
    if len(np.unique(values[~np.isnan(values).any(1)], axis=0)) < 2:
        raise InputError(f"concepts.{name} has one value or none. Name a column with two or more.")
    return values


def _split(spec: Spec, rows: RawRows, units: Codes, most: Mapping[str, int]) -> Codes:
    split = np.where(rows.given_split == REPRESENTATIVE, TRAIN, rows.given_split)
    lacking = [n for n in SHARES if n == "train" or not (split == PARTS.index(n)).any()]
    pool = split == TRAIN
    if pool.any():
        given = {str(name): share for name, share in spec.data.shares.items()}
        shares = [(SHARES | given)[name] for name in lacking]
        dealt = carve(units[pool], [], shares, spec.data.seed)
        split[pool] = np.array([PARTS.index(name) for name in lacking])[dealt]
    split = within_limits(split, units, most, spec.data.seed)
    for name in SHARES:
        count = (split == PARTS.index(name)).sum()
        if count < FEWEST_ROWS:
            raise InputError(
                f"data: {len(units):,} inputs are too few, as the {name} split has {count} rows. "
                "Give a few hundred different inputs, such as the model sees in use."
            )
    return split


def read_ordinary(
    spec: Spec,
    classes: Sequence[str],
    names: Mapping[str, int],
    most: Mapping[str, int],
    *,
    may_be_a_pair: bool = False,
) -> OrdinaryRows:
    """Reads the user's typical inputs, and splits them into train, validation and test.

    `names` maps the model's class names to indices, and `most` gives each split's row limit.
    """
    rows = _gathered(spec, may_be_a_pair=may_be_a_pair)
    modality = kind_of(spec.data.kind).modality
    cells = rows.frame[rows.layout.input]
    if modality.allows_empty_rows:
        rows = rows.take(cells.fillna("").map(str).str.strip().ne("").to_numpy())
    frame, layout = rows.frame, rows.layout
    labels = class_labels(frame, layout, classes, names)
    pairs = {n: read_units(frame, each.pairs) for n, each in spec.concepts.items() if each.pairs}
    values = {
        n: _values(rows, n, each) for n, each in spec.concepts.items() if not each.has_variants
    }
    copies = pd.factorize(frame[layout.input].map(_hashable))[0]
    units = joined_units([copies, read_units(frame, layout.group), *pairs.values()])
    split = _split(spec, rows, units, most)

    def part(name: str) -> OrdinarySplit:
        own = split == PARTS.index(name)
        inputs = modality.inputs(frame[own], layout, {})
        return OrdinarySplit(
            inputs,
            modality.hashes(inputs, frame[own], layout),
            units[own],
            labels[own],
            {concept: codes[own] for concept, codes in pairs.items()},
            {concept: each[own] for concept, each in values.items()},
        )

    return OrdinaryRows(layout, {name: part(name) for name in SHARES}, len(frame), rows.warnings)


def _hashable(cell: object) -> str | bytes:
    return cell if isinstance(cell, str | bytes) else np.asarray(cell).tobytes()
