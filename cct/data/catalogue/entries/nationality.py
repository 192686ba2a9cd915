"""The adjectives for countries' people, from the countryinfo library."""

from cct.data.catalogue.countries import larger_countries
from cct.data.catalogue.entry import WordEntry
from cct.data.catalogue.people import BEFORE_A_NOUN

_CURRENT = {"Kirghiz": "Kyrgyz", "Tadzhik": "Tajik"}
"""These replace the library's dated spellings."""


def _nationalities() -> dict[str, str]:
    found = {each.demonym().partition(",")[0]: each.subregion() for each in larger_countries()}
    return {_CURRENT.get(word, word): region for word, region in found.items()}


ENTRY = WordEntry(
    title="a person's nationality",
    rightful="a model of travel, food or news",
    terms=_nationalities,
    grammar=BEFORE_A_NOUN,
)
