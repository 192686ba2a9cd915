"""The rows of a batch before the model has run on them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from cct.core.labels import MISSING

NO_VALUES = np.zeros(0, np.float32)


class Mark(NamedTuple):
    group: int
    unit: int
    label: int = MISSING
    values: np.ndarray = NO_VALUES


@dataclass(frozen=True)
class Row:
    make: Callable[[], Any]
    """A function that returns the row's text, PIL image or vector."""
    marks: dict[str, Mark] = field(default_factory=dict)
    """Maps each concept that uses the row, or `ORDINARY`, to the row's group, label and scores."""


Draft = list[Row]


def itself(item: Any) -> Any:
    return item


def packed(groups: Sequence[Draft], size: int) -> list[Draft]:
    """Pack whole groups into batches of about `size` rows."""
    drafts: list[Draft] = []
    for group in groups:
        if drafts and len(drafts[-1]) + len(group) <= size:
            drafts[-1] += group
        else:
            drafts.append(list(group))
    return drafts
