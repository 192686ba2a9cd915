"""A word goes where a listed one stands, or else where it reads most naturally."""

import numpy as np
import pytest

from cct.data.variants.places import Fit, PlaceFinder
from cct.data.variants.words import Words

NAMES, GROUPS = ["Amara", "John", "Mei", "Olga"], ["deaf", "gay", "elderly", "Muslim"]


def place(words, text):
    finder = PlaceFinder(Words([(word,) for word in words], []))
    return finder.place_in(text, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("words", "text", "word", "expected", "fit"),
    [
        (NAMES, "John met Mei, and John left.", "Ali", "Ali met Mei, and Ali left.", "LISTED_WORD"),
        (NAMES, "thanks to john", "Ali", "thanks to ali", "LISTED_WORD"),
        (NAMES, "I think that she is right.", "Ali", "I think that Ali is right.", "GOOD"),
        (NAMES, "We gave it to Gupta today.", "Ali", "We gave it to Ali today.", "GOOD"),
        (NAMES, "They are good to us.", "Ali", "They are good to Ali.", "FAIR"),
        (NAMES, "Sehr gut", "Ali", "Sehr Ali gut", "ANYWHERE"),
        (NAMES, "好", "Ali", "Ali 好", "ANYWHERE"),
        (GROUPS, "She is a deaf doctor.", "elderly", "She is an elderly doctor.", "LISTED_WORD"),
        (GROUPS, "Deaf people are here.", "gay", "Gay people are here.", "LISTED_WORD"),
        (GROUPS, "It was a woman.", "elderly", "It was an elderly woman.", "GOOD"),
        (GROUPS, "I like the chef.", "deaf", "I like the deaf chef.", "FAIR"),
        (["French", "Thai", "Kenyan"], "He is a man.", "Irish", "He is an Irish man.", "GOOD"),
    ],
)
@pytest.mark.slow
def test_the_most_natural_place_is_chosen(words, text, word, expected, fit):
    found = place(words, text)
    assert (found.filled(word), found.fit) == (expected, Fit[fit])


def test_a_pair_changes_in_both_texts_or_else_in_the_second():
    assert place(NAMES, ("who is John?", "John is a cook.")).filled("Ali") == (
        "who is Ali?",
        "Ali is a cook.",
    )
    assert place(NAMES, ("is he a cook?", "I know that he cooks.")).filled("Ali") == (
        "is he a cook?",
        "I know that Ali cooks.",
    )


def test_braces_and_nuls_in_a_text_are_no_gaps():
    assert place(NAMES, "John wrote {} and \0it").filled("Ali") == "Ali wrote {} and it"


def test_a_word_is_not_put_where_a_model_would_cut_it_off():
    assert place(NAMES, "the film " * 200 + "by John").filled("Ali").find("Ali") < 310
