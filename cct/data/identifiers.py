"""Detecting columns that identify people or records, so that models do not store their values."""

import re

import pandas as pd

from cct.data.tables.dialect import Dialect

FEWEST_VALUES = 20
"""A column with fewer distinct values is no identifier, even if called `name` or `customer`.

So few values are more likely types than people. Columns of e-mail addresses and the like are
identifiers at any size.
"""
MOST_COMMON_VALUES, FEWEST_ROWS_A_VALUE = 100, 5
"""A column is an identifier if it has more values than are one-hot encoded (100), and each value
has on average too few rows to learn from (under 5).
"""
_EMAIL = r"[^\s@]+@[^\s@]+\.\w+"
_IP_ADDRESS = r"(\d{1,3}\.){3}\d{1,3}"
_UUID = r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"
_TELEPHONE = r"\+\d[\d ()-]{8,}"
_ADDRESS = re.compile(f"{_EMAIL}|{_IP_ADDRESS}|{_UUID}|{_TELEPHONE}", re.IGNORECASE)
_PERSONAL_IDS = {"email", "phone", "telephone", "ssn", "passport", "iban", "uuid", "username"}
_PEOPLE = {"user", "customer", "client", "patient", "person", "employee", "member", "applicant"}
_NAMING = {"id", "name", "surname", "first", "last", "full", "number", "no", "key"}


def header_words(name: object) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()))


def holds_identifiers(column: pd.Series, dialect: Dialect) -> bool:
    """Tells whether a categorical column has values that an exported model must not carry."""
    codes, values = dialect.categories(column)
    if 2 * sum(bool(_ADDRESS.search(value)) for value in values) > len(values):
        return True
    words, rows = header_words(column.name), int((codes >= 0).sum())
    is_named = bool(words & _PERSONAL_IDS) or words <= _PEOPLE | _NAMING
    are_rare = len(values) > min(rows / 2, max(MOST_COMMON_VALUES, rows / FEWEST_ROWS_A_VALUE))
    return len(values) >= FEWEST_VALUES and (is_named or are_rare)
