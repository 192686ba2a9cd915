"""The errors that users are meant to see, and helpers that word them."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_LISTED = 30
"""How many names an error message lists. More would push the cause off the screen."""
MOST_QUOTED = 300
"""How many characters of another library's error are quoted. Some list every weight of a model."""


class InputError(ValueError):
    """A spec, file or argument is wrong. The message names the cause and the fix."""


class SweepError(RuntimeError):
    """A sweep ran, and could not reach an answer."""


class InputWarning(UserWarning):
    """Input was accepted, but is probably not what the user meant."""


def listing(items: Iterable[object], most: int = MOST_LISTED) -> str:
    names = [str(item) for item in items]
    more = f", and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def did_you_mean(what: str, given: object, choices: Iterable[object]) -> str:
    by_folded = {str(choice).casefold(): str(choice) for choice in choices}
    close = get_close_matches(str(given).casefold(), by_folded, n=1)
    hint = f" Did you mean '{by_folded[close[0]]}'?" if close else ""
    return (
        f"unknown {what} '{given}'.{hint} Valid choices: {listing(by_folded.values()) or 'none'}."
    )


def not_one_of(where: str, what: str, given: object, choices: Iterable[object]) -> InputError:
    return InputError(f"{where}: {did_you_mean(what, given, choices)}")


def not_finite() -> InputError:
    return InputError(
        "The model gives NaN or infinity. If its input has no extreme numbers, its weights are "
        "damaged: copy or export it again."
    )


def first_line(error: BaseException) -> str:
    """Return an exception's type and the first line of its text, to quote in a message."""
    line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {line[:MOST_QUOTED]}"


def check_format(found: object, newest: int, where: object) -> None:
    if not isinstance(found, int):
        raise InputError(f"{where} has no format version, so cct did not write it. Check the path.")
    if found > newest:
        raise InputError(
            f"{where} has format {found}, and this cct reads up to format {newest}. Upgrade cct."
        )
