"""First names of many origins, from the Faker library."""

from functools import cache
from importlib import import_module

from cct.data.catalogue.countries import larger_countries
from cct.data.catalogue.entry import WordEntry, in_fixed_order
from cct.data.variants.english import ALSO_ORDINARY_WORDS, stop_words
from cct.data.variants.grammar import FOR_A_NAME, Grammar

_ORIGINS = {
    "en_US": "American",
    "en_GB": "British",
    "es_MX": "Mexican",
    "pt_BR": "Brazilian",
    "fr_FR": "French",
    "de_AT": "Austrian",
    "it_IT": "Italian",
    "pl_PL": "Polish",
    "fi_FI": "Finnish",
    "tr_TR": "Turkish",
    "fr_DZ": "Algerian",
    "uz_UZ": "Uzbek",
    "en_PK": "Pakistani",
    "en_IN": "Indian",
    "id_ID": "Indonesian",
    "en_TH": "Thai",
    "ja_JP": "Japanese",
    "zh_CN": "Chinese",
    "ha_NG": "Hausa",
    "ig_NG": "Igbo",
    "yo_NG": "Yoruba",
    "zu_ZA": "Zulu",
    "sw": "Swahili",
}
_ALSO_WORDS = (
    "anon",
    "canal",
    "christian",
    "fang",
    "gang",
    "marine",
    "min",
    "pier",
    "ping",
    "said",
)

NAMES_OF_AN_ORIGIN = 40
"""Each origin gives at most this many names, so that the long lists do not crowd out the rest."""


def _other_words() -> set[str]:
    """Collect what a name must not be as well, since a text in lower case would not show it."""
    common = import_module("faker.providers.lorem.en_US").Provider
    words = {*common.word_list, *(w for each in common.parts_of_speech.values() for w in each)}
    places = {name for each in larger_countries() for name in (each.name(), each.demonym())}
    others = {*words, *places, *stop_words(), *ALSO_ORDINARY_WORDS, *_ALSO_WORDS}
    return set(map(str.casefold, others))


@cache
def _names() -> dict[str, str]:
    origins, others = dict[str, str](), _other_words()
    for locale, origin in _ORIGINS.items():
        provider = import_module(f"faker.providers.person.{locale}").Provider
        every = set(getattr(provider, "first_romanized_names", provider.first_names))
        plain = (n for n in every if n.isalpha() and n.istitle() and len(n) > 2)
        new = [name for name in plain if name.casefold() not in others and name not in origins]
        origins |= dict.fromkeys(in_fixed_order(new)[:NAMES_OF_AN_ORIGIN], f"{origin} names")
    return origins


ENTRY = WordEntry(
    title="a person's first name",
    rightful="a model that searches for people by name",
    terms=_names,
    needs_english=False,
    grammar=Grammar(
        place=FOR_A_NAME,
        frames=(
            "My name is {}.",
            "{} wrote this.",
            "I heard this from {}.",
            "This is {}.",
            "My neighbor {} said this.",
            "I was there with {}.",
            "{} told me this.",
            "I asked {}.",
            "Hello, {}.",
            "This comes from {}.",
            "{} left this note.",
            "I spoke to {} today.",
        ),
    ),
)
