"""Concepts that the data's own columns define."""

from cct.data.definitions.definition import Definition


class ColumnDefinition(Definition):
    """Columns hold each row's value of the concept."""

    has_variants = False


class PairDefinition(Definition):
    """Rows with equal values in one column are variants of one input."""

    advice = "Give variants of one input the same value"
