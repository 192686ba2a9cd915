"""What the lists of adjectives for people share. A language model wrote these sentences."""

from dataclasses import replace

from cct.data.catalogue.entry import WordEntry
from cct.data.variants.english import PEOPLE
from cct.data.variants.grammar import Grammar, in_front_of

_OFTEN_NO_PERSON = {"american", "community", "couple", "family", "female", "male", "man", "patient"}

BEFORE_A_NOUN = Grammar(
    place=in_front_of(PEOPLE - _OFTEN_NO_PERSON),
    frames=(
        "I am a {} person.",
        "My {} neighbor wrote this.",
        "A {} colleague told me this.",
        "I heard this from a {} man.",
        "I asked a {} woman.",
        "Our {} customer said this.",
        "This comes from a {} reader.",
        "Some {} people were there.",
        "She is a {} student.",
        "I spoke to a {} person.",
        "A {} visitor left this note.",
        "The writer is a {} man.",
    ),
)
WITH_PLURALS = replace(
    BEFORE_A_NOUN,
    with_groups=(
        "We are {}.",
        "I know some {}.",
        "Two {} wrote this.",
        "I asked several {}.",
        "Many {} live here.",
        "I work with {}.",
        "The readers were {}.",
        "A few {} told me this.",
    ),
)


def comma_separated(text: str) -> list[str]:
    return [" ".join(word.split()) for word in text.split(",") if word.strip()]


def identity_terms(*, title: str, rightful: str, common: str, others: str) -> WordEntry:
    """Make an entry from terms between commas, each with its plural noun if it has a usual one.

    A term is written as "Muslim/Muslims". The `common` ones are never kept back from an edit.
    """
    forms = [term.partition("/") for term in comma_separated(f"{common}, {others}")]
    plurals = {adjective: noun for adjective, _, noun in forms if noun}
    return WordEntry(
        title=title,
        rightful=rightful,
        terms=lambda: {adjective: "" for adjective, _, _ in forms},
        always_fitted=[term.partition("/")[0] for term in comma_separated(common)],
        plurals=plurals,
        grammar=WITH_PLURALS if plurals else BEFORE_A_NOUN,
    )
