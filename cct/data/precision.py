"""Centring numbers that lie far from zero, such as timestamps, so that float32 keeps them apart."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

FAR = 1e4
"""A column is centred if its median is this many standard deviations from zero.

There, only three of float32's seven digits would describe its variation.
"""


def origin_of(numbers: NDArray[Any]) -> NDArray[np.float64]:
    """Returns the offset to subtract from each column before a cast to float32, usually zero."""
    columns = pd.DataFrame(numbers.reshape(len(numbers), -1), dtype=np.float64)
    middle, spread = columns.median(), columns.std()
    is_far = (spread > 0) & (middle.abs() > FAR * spread)
    return np.where(is_far, middle, 0.0).reshape(numbers.shape[1:])
