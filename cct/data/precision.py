"""Keeping the digits of numbers that lie far from zero, such as timestamps."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FAR = 1e4
"""Single precision has seven digits. So many standard deviations from zero, three are left."""


def origin_of(numbers: NDArray[Any]) -> NDArray[np.float64]:
    """For each column, what to subtract before rounding to single precision. It is mostly zero."""
    columns = pd.DataFrame(numbers.reshape(len(numbers), -1), dtype=np.float64)
    middle, spread = columns.median(), columns.std()
    is_far = (spread > 0) & (middle.abs() > FAR * spread)
    return np.where(is_far, middle, 0.0).reshape(numbers.shape[1:])
