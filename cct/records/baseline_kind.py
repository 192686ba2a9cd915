"""The description of a baseline, for the summary and the report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BaselineKind:
    title: str
    meaning: str
    """A sentence that explains the baseline in the report."""
    drawback: str = ""
    """A sentence on the baseline's downside, shown if it beats the winner."""
    is_untouched: bool = False
    """Whether this is the model without any edit, which the winner's effect is measured against."""
