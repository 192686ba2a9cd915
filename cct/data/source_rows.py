"""Setting aside rows to train the feature extractor on, so that no other split contains them."""

import numpy as np

from cct.core import limits
from cct.core.errors import InputError
from cct.core.labels import MISSING, Codes
from cct.data.codes import read_column, read_units
from cct.data.gather import RawRows, source_label_columns
from cct.data.splits import SOURCE, TRAIN, carve, within_limits
from cct.spec.schema import Spec


def set_source_rows_aside(spec: Spec, rows: RawRows) -> tuple[RawRows | None, RawRows]:
    """Returns the rows that train the feature extractor, and all other rows.

    Unless the data has a split named `source`, half of the training rows are taken.
    """
    part, data = rows.given_split.copy(), spec.data
    if spec.source.training is None:
        return None, rows.take(part != SOURCE)
    units = read_units(rows.frame, rows.layout.group)
    pool = np.flatnonzero(part == TRAIN)
    if not (part == SOURCE).any() and pool.size:
        part[pool[carve(units[pool], [], [0.5, 0.5], data.seed) == 1]] = SOURCE
    if (part == SOURCE).sum() < 2:
        raise InputError("source.training: there are no rows to train the source on. Give more.")
    most = {name: count for name, count in data.rows.items() if name == "source"}
    kept = within_limits(part, units, most, data.seed)
    return rows.take(kept == SOURCE), rows.take(part != SOURCE)


def source_labels(spec: Spec, rows: RawRows) -> dict[str, Codes]:
    labels = {}
    for name in source_label_columns(spec, rows.layout):
        reading = read_column(rows.frame[name], None, rows.layout.dialect)
        count = len(set(reading.codes) - {MISSING})
        if not 2 <= count <= limits.CLASSES:
            raise InputError(
                f"source.training.labels: '{name}' has {count:,} values in the source's rows. Name "
                f"a column with 2 to {limits.CLASSES:,}."
            )
        labels[name] = reading.codes
    return labels
