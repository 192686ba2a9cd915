"""The catalogue of built-in concepts that should not matter. Each is a file in `entries/`."""

import pkgutil
from functools import cache
from importlib import import_module

from cct.core.errors import not_one_of
from cct.data.catalogue import entries
from cct.data.catalogue.entry import Entry


@cache
def catalogue() -> dict[str, Entry]:
    """Return every entry by its file's name."""
    names = sorted(module.name for module in pkgutil.iter_modules(entries.__path__))
    return {name: import_module(f"{entries.__name__}.{name}").ENTRY for name in names}


def entry_named(name: str, where: str) -> Entry:
    if name not in catalogue():
        raise not_one_of(where, "concept of the catalogue", name, catalogue())
    return catalogue()[name]
