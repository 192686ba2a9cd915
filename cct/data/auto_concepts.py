"""Implements `concepts: auto`, which makes a concept of every suitable column."""

import numpy as np
import pandas as pd

from cct.core import limits
from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, Codes
from cct.data.checks import FEWEST_ROWS_OF_A_VALUE
from cct.data.codes import quantile_edges, read_column, read_units
from cct.data.gather import RawRows
from cct.data.splits import REPRESENTATIVE, TEST, VALIDATION, fill_splits, within_limits
from cct.data.tables.dialect import FEW_NUMBERS
from cct.data.target_column import read_target
from cct.spec.schema import EVERY_COLUMN, ConceptSpec, DataSpec, Spec

MOST_VALUES = 20
"""A column with more distinct values is not made a concept, as most would be too rare to score."""
BINS = 4
"""Numeric columns are cut at their quartiles, so that every bin holds many rows."""
FEWEST_ROWS = 3 * FEWEST_ROWS_OF_A_VALUE
"""`concepts: auto` counts a column's value only if it has this many rows in a split.

That is three times the minimum for scoring, because the rows are split again later, and some
validation rows may be used for training.
"""


def _codes(column: pd.Series, rows: RawRows, data: DataSpec) -> tuple[Codes, bool]:
    """Encodes a column as integers, and tells whether its numbers were binned."""
    dialect = rows.layout.dialect
    reading = read_column(column, None, dialect)
    if len(reading.values) <= FEW_NUMBERS or column.name in data.categorical:
        return reading.codes, False
    if dialect.type_of(column) != "number":
        return reading.codes, False
    numbers = dialect.numbers(column)[rows.given_split != TEST]
    return read_column(column, quantile_edges(numbers, BINS), dialect).codes, True


def expand_auto_concepts(spec: Spec, rows: RawRows) -> tuple[dict[str, ConceptSpec], list[str]]:
    """Replaces `concepts: auto` by one concept per column, and warns of the columns left out."""
    if (template := spec.concepts.get(EVERY_COLUMN)) is None:
        return spec.concepts, []
    data, frame = rows.data, rows.frame
    named = {name: each for name, each in spec.concepts.items() if name != EVERY_COLUMN}
    taken = {*rows.special_columns(), *data.drop, *named}
    taken.update(column for each in named.values() for column in each.columns or ())
    units = read_units(frame, rows.layout.group)
    target = read_target(rows).codes
    split = fill_splits(rows.given_split, units, target, [], data.seed, data.shares)
    split = within_limits(split, units, data.rows, data.seed)

    def has_two_values(codes: Codes, part: int) -> bool:
        return bool(
            (np.bincount(codes[(split == part) & (codes != MISSING)]) >= FEWEST_ROWS).sum() > 1
        )

    offered: dict[str, ConceptSpec] = {}
    left_out = []
    for name in (name for name in frame if name not in taken):
        try:
            codes, is_binned = _codes(frame[name], rows, data)
        except InputError:  # The column holds vectors, or mixes numbers and words.
            codes, is_binned = np.full(len(frame), MISSING), False
        if codes.max() < MOST_VALUES and all(
            has_two_values(codes, part) for part in (REPRESENTATIVE, VALIDATION)
        ):
            offered[str(name)] = (
                ConceptSpec.model_validate(dict(template) | {"bins": BINS})
                if is_binned
                else template
            )
        else:
            left_out.append(name)
    needs = (
        f"at most {MOST_VALUES} values or numbers to bin, and two values with {FEWEST_ROWS} rows "
        "each in the representative and validation splits"
    )
    if not (offered or named or spec.discover):
        raise InputError(f"concepts: no column has {needs}. Name the concepts, or use `discover`.")
    if len(offered) + len(named) > limits.CONCEPTS:
        raise InputError(
            f"concepts: {len(offered):,} columns are past the limit of {limits.CONCEPTS} concepts. "
            "Name the concepts, or list some columns in `data.drop`."
        )
    warning = (
        f"These columns are not taken as concepts, which need {needs}: {listing(left_out, 8)}."
    )
    return named | offered, [warning] if left_out else []
