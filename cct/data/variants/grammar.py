"""How the words of a list go into a text that has none of them."""

from collections.abc import Collection
from dataclasses import dataclass

FOR_A_NAME = r"\b([Ss]?[Hh]e|him)\b(?![/'\u2019-])|(?<=[a-z] )[A-Z][a-z]{2,}\b(?![.-]\w| [A-Z])"
"""A regular expression for the words that a first name can replace in a text.

These are he, she and him, and a capitalised word in mid-sentence, which is probably a name itself.
"""

NOWHERE = "(?!)"
"""Matches no place, so that a word always goes into a sentence of its own."""


def in_front_of(nouns: Collection[str]) -> str:
    """Return a pattern for the empty place in front of any of these nouns."""
    return rf"(?<= )(?=({'|'.join(sorted(nouns))})\b)"


@dataclass(frozen=True, kw_only=True)
class Grammar:
    """The catalogue's lists have this. For a user's list, the kind of word is guessed."""

    place: str
    """A pattern for what a word may replace in a text. It is put in where the match is empty."""
    frames: tuple[str, ...]
    """Neutral sentences with `{}`. One is added to an English text that has no such place."""
    with_groups: tuple[str, ...] = ()
    """Neutral sentences with a word of a group, such as [he, she], or with `{}` for one."""
