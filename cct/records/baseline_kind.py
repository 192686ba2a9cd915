"""What the answer and the report know about a baseline."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BaselineKind:
    title: str
    meaning: str
    """One sentence for the report."""
    drawback: str = ""
    """One sentence for the user, in case the baseline beats the winner."""
    is_untouched: bool = False
    """Whether this is the model without any edit, which the winner's effect is measured against."""
