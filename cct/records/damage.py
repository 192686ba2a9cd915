"""Refusing a stored file that was cut short or edited by hand."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cct.core.errors import InputError


def damaged(path: object, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged: {cause}. Restore it, or delete it and run the sweep again."
    )


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Report a missing key, or a value of the wrong type, as damage to the file at `path`."""
    try:
        yield
    except KeyError as error:
        raise damaged(path, f"it has no `{error.args[0]}`") from error
    except (TypeError, AttributeError) as error:
        raise damaged(path, str(error)) from error


def require_keys(stored: Mapping[str, Any], keys: Iterable[str], path: object) -> None:
    for key in keys:
        if key not in stored:
            raise damaged(path, f"it has no `{key}`")
