"""What is known about features and concepts, beyond a flat tensor and codes."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Hints:
    image_shape: tuple[int, int, int] | None = None
    """Channels, height and width, where each row is a flattened picture with values from 0 to 1."""
    categories: tuple[tuple[int, int], ...] = ()
    """The start and stop of each one-hot block in a table's row. At most one of a block is set."""
    measurements: Mapping[str, Tensor] = field(default_factory=dict)
    """Each continuous concept's numbers, as (rows, columns), with NaN where it has no label."""
