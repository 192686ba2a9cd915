"""Refuses a spec that sets keys which its workflow would ignore."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from cct.core.errors import InputError, listing
from cct.spec.definitions import DEFINITIONS
from cct.spec.schema import Spec

UsedKeys = Mapping[str, Collection[str] | None]
"""The spec's top-level keys that a workflow uses. Each maps to its used subkeys, or None for all.

The entry for `concepts` lists the keys of one concept, apart from those that define it.
"""


COMMON_KEYS: UsedKeys = dict.fromkeys(
    (
        *("format", "name", "provenance", "resources", "store"),
        *("source", "space", "methods", "objectives", "constraints"),
    ),
)
"""The keys that every workflow uses, or checks itself."""


def _unused(spec: Spec, used: UsedKeys) -> Iterator[str]:
    for section, given in spec.model_dump(exclude_defaults=True).items():
        if given is False:
            continue
        if section not in used:
            yield section
        elif (allowed := used[section]) is None:
            continue
        elif section == "concepts":
            for name, keys in given.items():
                yield from _outside(keys, {*allowed, *DEFINITIONS}, f"concepts.{name}")
        else:
            yield from _outside(given, allowed, section)


def _outside(given: dict[str, Any], allowed: Collection[str], where: str) -> Iterator[str]:
    for key, value in given.items():
        if key not in allowed and value is not False:  # Setting an unused key to false is fine.
            yield f"{where}.{key}"


def check_keys_are_used(spec: Spec, used: UsedKeys, description: str) -> None:
    """Refuse a spec that sets a key, to other than its default, which the workflow ignores."""
    unused = list(_unused(spec, used))
    if unused:
        raise InputError(
            f"A sweep {description} does not support {listing(unused)}. Remove "
            f"{'them' if len(unused) > 1 else 'it'}."
        )
