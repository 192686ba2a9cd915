"""What a method may declare about its place in a sweep with a new head."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    """The defaults describe a method that edits features before the head is trained."""

    edits_predictions: bool = False
    """Whether the method shifts the trained head's outputs, and leaves the features unchanged."""
    needs_target: bool = False
    takes_edit_rows: bool = True
    """Whether `space.edit_rows` chooses the rows that the method is fitted on."""
