"""The names of countries, from the Babel library."""

from cct.data.catalogue.countries import larger_countries
from cct.data.catalogue.entry import WordEntry
from cct.data.variants.grammar import Grammar

_IN_A_SENTENCE = {"US": "America", "GB": "Britain", "CD": "Congo", "PS": "Palestine"}
_IN_A_SENTENCE |= {"MM": "Myanmar", "HK": "Hong Kong", "TR": "Turkey"}
"""These replace names that a sentence would not use as they stand, such as "Myanmar (Burma)"."""

_LEFT_OUT = {"CG", "CF", "DO", "NL", "PH", "AE"}
"""The codes of the countries whose names need "the", which a swap would not add."""


def _countries() -> dict[str, str]:
    from babel import Locale

    names = dict(Locale("en").territories) | _IN_A_SENTENCE
    regions = {each.iso(2): each.subregion() for each in larger_countries()}
    return {names[code]: regions[code] for code in regions if code in names.keys() - _LEFT_OUT}


ENTRY = WordEntry(
    title="the country that a text names",
    rightful="a model of travel, news or geography",
    terms=_countries,
    grammar=Grammar(
        place=r"(?:(?<=\bin )|(?<=\bvisit ))[A-Z][a-z]{2,}(?<!ary)(?<!ber)\b(?![.'-]\w| [A-Z\d])",
        frames=(
            "I live in {}.",
            "I am from {}.",
            "This was in {}.",
            "It was made in {}.",
            "My neighbor comes from {}.",
            "I was born in {}.",
            "We are in {} now.",
            "This comes from {}.",
            "My family moved to {}.",
            "I am writing from {}.",
            "I read this in {}.",
            "A colleague in {} told me this.",
        ),
    ),
)
