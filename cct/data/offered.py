"""`concepts: auto`: every other column that can be a concept becomes one."""

import numpy as np
import pandas as pd

from cct import limits
from cct.data.checks import FEWEST_ROWS_OF_A_VALUE
from cct.data.coding import read_column, read_units
from cct.data.gathering import Gathered
from cct.data.splitting import REPRESENTATIVE, TEST, VALIDATION, fill_splits, within_limits
from cct.errors import InputError, listing
from cct.labels import MISSING, Codes
from cct.spec.schema import EVERY_COLUMN, ConceptSpec, Spec

MOST_VALUES = 20
MOST_NUMBERS_UNBINNED, BINS = 12, 4
FEWEST_ROWS = 3 * FEWEST_ROWS_OF_A_VALUE
"""With room for the rows that gates take, and for splits that the concepts then stratify."""


def _codes(column: pd.Series, rows: Gathered) -> tuple[Codes, bool]:
    """Its codes, and whether they are bins."""
    dialect = rows.layout.dialect
    reading = read_column(column, None, dialect)
    if len(reading.values) <= MOST_NUMBERS_UNBINNED or column.name in rows.data.categorical:
        return reading.codes, False
    if dialect.type_of(column) != "number":
        return reading.codes, False
    numbers = dialect.numbers(column)[rows.given_split != TEST]
    edges = np.unique(np.nanquantile(numbers, np.arange(1, BINS) / BINS, method="higher"))
    return read_column(column, edges.tolist(), dialect).codes, True


def with_offered_concepts(spec: Spec, rows: Gathered) -> tuple[Spec, list[str]]:
    """The spec with `EVERY_COLUMN` written out, and a warning about the columns left out."""
    if (template := spec.concepts.get(EVERY_COLUMN)) is None:
        return spec, []
    data, frame = rows.data, rows.frame
    named = {name: each for name, each in spec.concepts.items() if name != EVERY_COLUMN}
    taken = {data.target, data.input, data.split, data.group, *data.drop, *named}
    taken.update(column for each in named.values() for column in each.columns or ())
    units = read_units(frame, data.group)
    target = read_column(frame[data.target], None, rows.layout.dialect).codes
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
            codes, is_binned = _codes(frame[name], rows)
        except InputError:  # Vectors, or numbers among words.
            codes, is_binned = np.full(len(frame), MISSING), False
        if codes.max() < MOST_VALUES and all(
            has_two_values(codes, part) for part in (REPRESENTATIVE, VALIDATION)
        ):
            offered[str(name)] = template.model_copy(update={"bins": BINS} if is_binned else {})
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
    return spec.model_copy(update={"concepts": named | offered}), [warning] * bool(left_out)
