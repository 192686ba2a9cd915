"""What a worker needs to know about a sweep in place. The test rows are not part of it."""

from dataclasses import dataclass
from typing import Any

from cct.metrics.comparison import ComparisonSchema
from cct.sources.whole.sites import Structure
from cct.storage.store import Key


@dataclass(frozen=True, kw_only=True)
class EditTask:
    source: Key
    structure: Structure
    schema: ComparisonSchema
    train: tuple[Key, ...]
    validation: tuple[Key, ...]
    """The keys of the split's batches, ordered so that any first few are a fair sample of all."""
    statistics: dict[str, Key]
    """The key of each site's statistics, by the site's name."""
    options: dict[str, dict[str, Any]]
    """The spec's `methods`."""
    seed: int
    checkpoint_seconds: float
