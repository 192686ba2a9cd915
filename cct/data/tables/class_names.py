"""Handling integer label columns whose class names are stored in the file, as Hugging Face does."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cct.core.labels import Value
from cct.data.layout import Layout, find_column
from cct.data.tables.dialect import fold, label_value

CLASS_NAMES = "class_names"
"""A frame's `attrs` holds each integer label column's class names under this key."""


def with_known_codes(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Converts label columns to the class indices used in training, and -1 to a missing label.

    Cells may hold class names, or the indices of a file that orders its classes differently.
    """
    in_file = frame.attrs.pop(CLASS_NAMES, {})
    if layout.class_names is None:
        return frame
    known = {find_column(frame.columns, n): names for n, names in layout.class_names.items()}
    columns = {name: names for name, names in (in_file | known).items() if name in frame}
    for name, names in columns.items():
        codes: dict[str, Any] = {fold(label): code for code, label in enumerate(names)}
        if in_file.get(name, names) == names:
            codes |= {str(code): code for code in range(len(names))}
        else:
            codes = {str(n): codes.get(fold(label), label) for n, label in enumerate(in_file[name])}
        codes["-1"] = None
        positions, cells = pd.factorize(frame[name])
        recoded = [codes.get(fold(label_value(cell)), cell) for cell in cells]
        frame[name] = np.array([*recoded, None], dtype=object)[positions]
    frame.attrs[CLASS_NAMES] = columns
    return frame


def named_values(codes: list[Value], names: Sequence[str]) -> list[Value]:
    if list(names) == list(map(str, range(len(names)))):
        return codes
    counts = Counter(names)
    labels = {str(n): f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names)}
    return [labels.get(str(code), str(code)) for code in codes]
