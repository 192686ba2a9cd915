"""A swap changes the concept, and leaves the sentence grammatical and its meaning alone."""

import re

import pytest

from cct.data.variants.words import Words

IDENTITIES = ["straight", "French", "Asian", "gay", "European", "white", "US", "LGBT"]


def swapped(text, entries, rules=2):
    return Words([(e,) if isinstance(e, str) else e for e in entries], [], rules).swapped(text, 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("She parked her car.", "He parked his car."),
        ("She parked her car, and we thanked her.", "He parked his car, and we thanked him."),
        ("He says the car is his, not hers.", "She says the car is hers, not his."),
        ("He hurt himself on his in-laws' door.", "She hurt herself on her in-laws' door."),
        ("SHE LOST HER HAT", "HE LOST HIS HAT"),
        ("She said they gave her money.", None),
        ("He or she may come.", None),
    ],
)
def test_all_pronouns_follow_a_listed_pair(text, expected):
    assert swapped(text, [("he", "she")]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We are skipping straight to the end.", None),
        ("They drank white wine.", None),
        ("He is a straight man.", "He is a French man."),
        ("I am straight.", "I am French."),
        ("This is a French film.", "This is an Asian film."),
        ("An Asian friend of mine.", "A gay friend of mine."),
        ("Asian people came.", "Gay people came."),
        ("She is a gay writer.", "She is a European writer."),
        ("It is a US group.", "It is an LGBT group."),
        ("They told us.", None),
        ("The plan A gay people chose.", "The plan A European people chose."),
        ("Scrivo a French oggi.", "Scrivo a Asian oggi."),
    ],
)
def test_case_articles_and_other_senses(text, expected):
    assert swapped(text, IDENTITIES) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Will you ask Will about it in May?", "Will you ask May about it in May?"),
        ("it will do", None),
        ("We flew to New Mexico.", None),
        ("We sailed the Gulf of Mexico.", None),
        ("From Mexico, we wrote to Dr Will Smith.", "From Will, we wrote to Dr May Smith."),
    ],
)
def test_names_that_are_also_other_words(text, expected):
    assert swapped(text, ["Will", "May", "Mexico"]) == expected


def test_a_sweep_of_the_second_release_swaps_as_it_began():
    assert swapped("She parked her car", [("he", "she"), ("him", "her")], 1) == "He parked him car"
    assert swapped("skipping straight to", IDENTITIES, 1) == "skipping french to"


def test_a_template_gets_the_right_article():
    words = Words([("Asian",), ("gay",)], ["She is a {} writer."])
    assert words.fill("A {} man met a {} man.", "Asian") == "An Asian man met an Asian man."
    assert words.fill("She is an {} writer.", "gay") == "She is a gay writer."


def test_a_text_is_not_swapped_by_half_when_its_words_are_in_two_splits():
    pairs = [("he", "she"), *((f"man{n}", f"woman{n}") for n in range(12))]
    splits = Words(pairs, []).split("sex", 0, [])
    for words in splits.values():
        own = next(entry for entry in words.entries if entry != pairs[0])
        other = next(entry for entry in pairs[1:] if entry not in words.entries)
        assert words.swapped(f"The {own[0]} lost his hat.", 1) == f"The {own[1]} lost her hat."
        assert words.swapped(f"The {own[0]} is a {other[0]}.", 1) is None


def test_swapping_twice_gives_natural_sentences_back(data_root):
    """Both "him" and "his" become "her", so the writer's choice shows whether it is read right."""
    lines = (data_root / "ewt/test.txt").read_text().splitlines()
    texts = [line for line in lines if re.search(r"\b(him|his)\b", line)]
    pairs = [("he", "she"), ("him", "her"), ("his", "her")]

    def returned(rules):
        there = [(text, swapped(text, pairs, rules)) for text in texts]
        back = [(text, swapped(other, pairs, rules)) for text, other in there if other]
        return [text == again for text, again in back if again]

    assert len(returned(2)) > 0.7 * len(texts)
    assert sum(returned(2)) > 0.97 * len(returned(2))
    assert sum(returned(1)) < 0.6 * len(returned(1))
