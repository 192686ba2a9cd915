"""Reads the rows' sample weights."""

import numpy as np
import pandas as pd

from cct.core.errors import InputError
from cct.core.labels import Measurements
from cct.data.tables.dialect import Dialect


def read_weights(column: pd.Series, dialect: Dialect) -> Measurements:
    """Return the weights in one column, as shares of the largest."""
    weights = dialect.numbers(column)
    is_bad = ~(np.isfinite(weights) & (weights >= 0))
    if is_bad.any():
        raise InputError(
            f"The weights in '{column.name}' must be numbers of zero or more, and "
            f"{is_bad.sum():,} are not, such as '{column.iloc[is_bad.argmax()]}'. Correct them, or "
            "set them to 0 to leave their rows out."
        )
    if not weights.any():
        raise InputError(f"The weights in '{column.name}' are all zero. Give some rows a weight.")
    return (weights / weights.max()).astype(np.float32)[:, None]
