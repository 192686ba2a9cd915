"""The one rule for keys that a workflow does not use: they are refused."""

from collections.abc import Collection, Iterator, Mapping

from cct.core.errors import InputError, listing
from cct.spec.schema import Spec

UsedKeys = Mapping[str, Collection[str]]
"""The used top-level keys, each with the used keys below it. For `concepts`, a concept's keys."""


class _EveryKey(frozenset[str]):
    def __contains__(self, _: object) -> bool:
        return True


EVERY_KEY = _EveryKey()
COMMON_KEYS: UsedKeys = dict.fromkeys(
    (
        *("format", "name", "provenance", "resources", "store"),
        *("source", "space", "methods", "objectives", "constraints"),
    ),
    EVERY_KEY,
)
"""The keys that every workflow uses, or checks itself."""


def _unused(spec: Spec, used: UsedKeys) -> Iterator[str]:
    for section, given in spec.model_dump(exclude_defaults=True).items():
        if section not in used:
            yield section
        elif isinstance(given, dict):
            entries = (
                {f"{section}.{n}": each for n, each in given.items()}
                if section == "concepts"
                else {section: given}
            )
            for where, keys in entries.items():
                # Turning something off asks for nothing.
                asked = (key for key, value in keys.items() if value is not False)
                yield from (f"{where}.{key}" for key in asked if key not in used[section])


def check_keys_are_used(spec: Spec, used: UsedKeys, description: str) -> None:
    """Refuse a spec that sets a key, to other than its default, which the workflow ignores."""
    unused = list(_unused(spec, used))
    if unused:
        raise InputError(
            f"A sweep {description} does not support {listing(unused)}. Remove "
            f"{'them' if len(unused) > 1 else 'it'}."
        )
