"""Concepts that the data's own columns define."""

from cct.data.definitions.definition import Definition


class ColumnDefinition(Definition):
    """Defines a concept by label columns, which give its value in each row."""

    has_variants = False


class PairDefinition(Definition):
    """Defines a concept by an id column: rows with the same id differ only in the concept."""

    advice = "Give variants of one input the same value"
