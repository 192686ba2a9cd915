"""A pattern, for ONNX's RE2, of the ways in which a cell can spell one category."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from cct.data.tables.dialect import own_value

_SPACE = r"[\s\p{Z}]"
_PLAIN = r"((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?\d\d?)?"
NUMBER = {True: rf"\s*[-+]?{_PLAIN}\s*", False: rf"\s*[-+]?(\d+|{_PLAIN}\.*)\s*"}
"""The cells that stand for a number, by whether labels are exact."""


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


@cache
def _other_forms(*, exact: bool) -> dict[str, str]:
    """For a piece of a key, the characters that become it, as ß and ẞ become ss."""
    forms = defaultdict[str, str](str)
    for character in map(chr, (*range(0x21, 0xD800), *range(0xE000, 0x10000))):
        tidied = unicodedata.normalize("NFKC", character)
        if (piece := tidied if exact else tidied.casefold()) != character and " " not in piece:
            forms[piece] += character
    return dict(forms)


def _word(word: str, *, exact: bool) -> str:
    forms = _other_forms(exact=exact)

    def one(character: str) -> str:
        spellings = character + forms.get(character, "")
        composed = {unicodedata.normalize("NFD", each) for each in spellings} - set(spellings)
        ways = [f"[{literal(spellings)}]", *(literal(each) for each in sorted(composed))]
        return f"(?:{'|'.join(ways)})"

    pieces, start = [], 0
    while start < len(word):
        joined = next((n for n in (3, 2) if word[start : start + n] in forms), 1)
        piece = word[start : start + joined]
        spelled = "".join(map(one, piece))
        pieces.append(f"(?:{spelled}|[{literal(forms[piece])}])" if len(piece) > 1 else spelled)
        start += joined
    return "".join(pieces)


def number_of(key: str) -> float | None:
    """The value of a category that is a number, unless a double cannot hold it exactly."""
    value = own_value(key)
    is_exact = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53)
    return float(value) if is_exact else None


def pattern_of(keys: Iterable[str], *, exact: bool, may_end_in_dots: bool) -> str:
    """It matches the cells to which `Dialect.key` gives one of `keys`, other than by value."""
    ways = [f"{_SPACE}+".join(_word(word, exact=exact) for word in key.split(" ")) for key in keys]
    ending = r"[\s\p{Z}.]" if may_end_in_dots else _SPACE
    return f"{_SPACE}*(?:{'|'.join(ways)}){ending}*"
