"""Regular expressions that match each spelling of a category inside an ONNX graph.

A model stores only a category's normalised form, such as `strasse` for `Straße`, and ONNX has no
operator for Unicode normalisation. These patterns let the graph take raw strings as its input.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from cct.data.tables.dialect import label_value

_SPACE = r"[\s\p{Z}\x00\x0b\x1c-\x1f\x85]"
"""Matches the whitespace and NUL characters that are ignored when categories are compared."""
_PLAIN = r"((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?([012]?\d\d?|30[0-7]))?"
"""Matches a number. Exponents stop at 307, since onnxruntime fails on a cast that overflows."""
NUMBER = {True: rf"\s*[-+]?{_PLAIN}\s*", False: rf"\s*[-+]?(\d+|{_PLAIN}\.*)\s*"}
"""Regexes for the category values that are compared as numbers, keyed by `exact_labels`.

If that setting is false, leading zeros and trailing full stops are accepted too.
"""
_CHARACTERS = (range(0xD800), range(0xE000, 0x30000))
"""The code points that Unicode normalisation may change. The gap skips UTF-16's surrogates."""
_LONGEST_EXPANSION = 18
"""Unicode normalisation expands one character into at most this many (U+FDFA)."""

_LONGEST_RUN = 6
"""If a character repeats more often than this in a row, ligatures that start with it are ignored.

Matching them all would make the regex grow past RE2's size limit.
"""


def literal(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else rf"\x{{{ord(c):x}}}" for c in text)


@cache
def _characters_by_form(*, exact: bool) -> dict[str, str]:
    """Maps a normalised text to the characters that turn into it, such as `ss` to `ßẞ`."""
    characters = defaultdict[str, str](str)
    for character in (chr(point) for points in _CHARACTERS for point in points):
        form = unicodedata.normalize("NFKC", character)
        form = unicodedata.normalize("NFD", form if exact else form.casefold())
        if form != character:
            characters[form] += character
    return dict(characters)


def _pattern(text: str, characters: dict[str, str]) -> str:
    """Builds a regular expression for every spelling that has `text` as its normalised form.

    It works recursively, by splitting `text` in two and joining the parts' expressions.
    """
    if text == " ":
        return f"{_SPACE}+"
    if len(text) <= 1:
        return text and f"[{literal(text + characters.get(text, ''))}]"
    # Each span is a stretch of the text that one character can stand for.
    spans = [
        (start, end)
        for start in range(len(text))
        for end in range(start + 2, min(len(text), start + _LONGEST_EXPANSION) + 1)
        if text[start:end] in characters and text[start] * (_LONGEST_RUN + 1) not in text
    ]
    crossing = {cut: [(a, b) for a, b in spans if a < cut < b] for cut in range(1, len(text))}
    # Split the text where the fewest ligatures could cross, as each adds a regex alternative.
    cut = min(crossing, key=lambda each: (len(crossing[each]), abs(2 * each - len(text))))
    alternatives = [_pattern(text[:cut], characters) + _pattern(text[cut:], characters)]
    for start, end in crossing[cut]:
        before, after = _pattern(text[:start], characters), _pattern(text[end:], characters)
        alternatives.append(f"{before}[{literal(characters[text[start:end]])}]{after}")
    return f"(?:{'|'.join(alternatives)})"


def number_of(key: str) -> float | None:
    """Returns a category's numeric value, or None if it has none that a double holds exactly."""
    value = label_value(key)
    is_exact = isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**53)
    return float(value) if is_exact else None


def pattern_of(keys: Iterable[str], *, exact: bool, may_end_in_dots: bool) -> str:
    """Builds an RE2 regex for every raw spelling of the normalised category names in `keys`."""
    characters = _characters_by_form(exact=exact)
    alternatives = [_pattern(unicodedata.normalize("NFD", key), characters) for key in keys]
    dots = "." + characters["."] + characters[".."] + characters["..."]
    ending = f"(?:{_SPACE}|[{literal(dots)}])" if may_end_in_dots else _SPACE
    return f"{_SPACE}*(?:{'|'.join(alternatives)}){ending}*"
