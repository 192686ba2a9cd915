"""Flags that tell a sweep how to run a method, if the sweep trains a head on frozen features."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    """Says how a sweep runs a method. By default, it edits features before the head is trained."""

    edits_predictions: bool = False
    """Whether the method shifts the trained head's outputs, and leaves the features unchanged."""
    needs_target: bool = False
    takes_edit_rows: bool = True
    """Whether the searched `edit_rows` setting chooses the rows that the method is fitted on."""
