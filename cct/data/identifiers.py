"""Telling columns that name people or records from those that hold categories."""

import re

import pandas as pd

from cct.data.tables.dialect import Dialect

FEWEST_VALUES = 20
"""A column with fewer values is a category, unless they are addresses."""
MOST_COMMON_VALUES, FEWEST_ROWS_A_VALUE = 100, 5
"""More values than a model keeps, on fewer rows each than it can learn from, are identifiers."""
_ADDRESS = re.compile(
    r"[^\s@]+@[^\s@]+\.\w+"  # An e-mail address
    r"|(\d{1,3}\.){3}\d{1,3}"  # An IP address
    r"|[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}"  # A UUID
    r"|\+\d[\d ()-]{8,}",  # A telephone number
    re.IGNORECASE,
)
_NUMBERS_A_PERSON = {"email", "phone", "telephone", "ssn", "passport", "iban", "uuid", "username"}
_PEOPLE = {"user", "customer", "client", "patient", "person", "employee", "member", "applicant"}
_NAMING = {"id", "name", "surname", "first", "last", "full", "number", "no", "key"}


def header_words(name: object) -> set[str]:
    return set(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name)).casefold()))


def holds_identifiers(column: pd.Series, dialect: Dialect) -> bool:
    """Whether a column of categories has values that an exported model must not carry."""
    codes, values = dialect.categories(column)
    if 2 * sum(bool(_ADDRESS.search(value)) for value in values) > len(values):
        return True
    words, rows = header_words(column.name), int((codes >= 0).sum())
    is_named = bool(words & _NUMBERS_A_PERSON) or words <= _PEOPLE | _NAMING
    are_rare = len(values) > min(rows / 2, max(MOST_COMMON_VALUES, rows / FEWEST_ROWS_A_VALUE))
    return len(values) >= FEWEST_VALUES and (is_named or are_rare)
