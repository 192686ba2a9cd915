"""The few rules of English that keep a sentence grammatical when one of its words is replaced.

They read only a word's neighbours, so they need no parser. The word lists are model-written.
"""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

LEAST_FUNCTION_WORDS = 0.15
"""In English, about a third of all words are function words that no neighbouring language has."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


PRONOUNS = _words("he she him his her hers himself herself")
_OTHER_SEX = {"he": "she", "she": "he", "him": "her", "hers": "his"}
_OTHER_SEX |= {"himself": "herself", "herself": "himself"}
_ONLY_ENGLISH = _words("the of and is to with it that this she they you we are from have my his at")
"""Words that mark a text as English. "a" and "an" are left out, as other languages have them."""
_ALSO_FOREIGN = _words("a an con de do in is me no of on so un was we")

_NEVER_AFTER_A_POSSESSIVE = _words(
    """a an the this that these those some any no my your his her its our their i you he she it we
    they me him us them to of in on at by for from with without about into onto over under up out
    off away through across around along after before behind against as like than until since and
    or but because if when while so then how what why where who which whether is was are were has
    had would could should again anymore too yet here there now today yesterday tomorrow tonight
    not"""
)
_WITH_TWO_COMPLEMENTS = _words(
    """give gives gave given giving tell tells told telling make makes made making let lets letting
    help helps helped helping see sees saw seen seeing hear hears heard watch watched ask asks asked
    call calls called calling show shows showed send sends sent bring brings brought offer offered
    teach taught buy bought pay paid owe owes wish wished find finds found keep keeps kept leave
    left get gets got getting feed feeds fed feeding"""
)
"""Verbs after which "her" may be an object or a possessive, as in "gave her money"."""
_ALSO_OF_THINGS = _words(
    """straight white black brown yellow red old older young younger blind deaf trans bi queer
    native liberal conservative right left poor rich fat thin short tall single senior minor"""
)
"""Adjectives that can describe people, but far more often describe things, as in "white wine"."""
PEOPLE = _words(
    """man men woman women people person persons boy boys girl girls guy guys lady ladies male males
    female females child children kid kids friend friends folk folks family families couple couples
    community communities student students teacher teachers worker workers voter voters neighbour
    neighbor neighbours neighbors mother father parents actor actors actress american americans
    doctor doctors nurse nurses lawyer engineer manager owner customer customers patient patients
    employee employees colleague colleagues candidate candidates applicant applicants citizen
    citizens writer writers artist artists driver waiter husband wife son daughter brother sister"""
)
_SAID_OF_A_PERSON = re.compile(r"\b(i|you|he|she|we)(['\u2019](m|re|s)| (am|are|is|was|were)) $")
ALSO_ORDINARY_WORDS = _words(
    """will may mark bill grace hope rose faith joy june april august art pat sue rob ray dawn
    frank grant hunter chase summer lily daisy amber ruby crystal pearl victor earl guy max jack
    nick drew miles rich chance angel destiny harmony iris ivy holly heather violet turkey china
    polish chad guinea"""
)
"""Names such as "Will" that are mostly ordinary words, unless capitalised in mid-sentence."""
_MONTHS = _words("april may june august")
_BEFORE_A_MONTH = _words("in of on by since until last next this early late mid")
_TITLES = _words("mr mrs ms miss dr prof professor dear hi hello thanks aunt uncle i")
_LAST_WORD = re.compile(r"(\w+) +$")
_NEXT_WORD = re.compile(r" +[\"'\u201c\u2018$]?(\w+)(-?)")
SENTENCE_START = re.compile(r"(^|[.!?:\n])[\s\"'\u201c\u2018(\[]*$")
_LAST_ARTICLE = re.compile(r"(?<![\w-])(an?)( +)$", re.IGNORECASE)


@dataclass(frozen=True)
class Occurrence:
    """A word in a text, with all that comes before and after it."""

    before: str
    word: str
    after: str

    @classmethod
    def of(cls, found: re.Match[str]) -> "Occurrence":
        return cls(found.string[: found.start()], found[0], found.string[found.end() :])

    @property
    def previous_word(self) -> str:
        """The word just before this one. It is empty if punctuation comes between them."""
        found = _LAST_WORD.search(self.before)
        return found[1] if found else ""

    @property
    def next_word(self) -> str:
        found = _NEXT_WORD.match(self.after)
        return "".join(found.groups()).casefold() if found else ""

    @property
    def starts_a_sentence(self) -> bool:
        return bool(SENTENCE_START.search(self.before))

    def has_another_sense(self) -> bool:
        """Whether the word probably names no person, group or place here."""
        word, previous = self.word.casefold(), self.previous_word.casefold()
        is_marked_as_a_name = self.word.istitle() and not self.starts_a_sentence
        if word in _MONTHS and (previous in _BEFORE_A_MONTH or self.next_word[:1].isdigit()):
            return True
        if word in _ALSO_OF_THINGS:
            is_predicate = bool(_SAID_OF_A_PERSON.search(self.before.casefold()))
            return self.next_word not in PEOPLE and not (is_predicate and not self.next_word)
        return word in ALSO_ORDINARY_WORDS and not is_marked_as_a_name

    def ends_a_longer_name(self) -> bool:
        """Whether the word follows a name in mid-sentence, as in "to the Gulf of Mexico"."""
        before = self.before.removesuffix("of ")
        previous = replace(self, before=before).previous_word
        if not (self.word.istitle() and previous.istitle()) or previous.casefold() in _TITLES:
            return False
        return not SENTENCE_START.search(before.rstrip().removesuffix(previous))

    def of_the_other_sex(self) -> str | None:
        """Return the pronoun with the same role for the other sex, or None if that is unclear."""
        word, following = self.word.casefold(), self.next_word
        if re.match(r"(/| or | and )(she|her|him|his|he)\b", self.after, re.IGNORECASE):
            return None
        if word in _OTHER_SEX:
            return _OTHER_SEX[word]
        stands_alone = not following or following in _NEVER_AFTER_A_POSSESSIVE
        if word == "his":
            return "hers" if stands_alone else "her"
        if stands_alone:
            return "him"
        may_be_an_object = self.previous_word.casefold() in _WITH_TWO_COMPLEMENTS
        may_be_an_adverb = following.endswith("ly") or following in ("back", "down", "home", "very")
        return None if may_be_an_object or may_be_an_adverb else "his"


def is_english(text: str) -> bool:
    return not _ONLY_ENGLISH.isdisjoint(re.findall(r"\w+", text.casefold()))


def are_english(texts: Iterable[str]) -> bool:
    """Tell whether a collection of texts is English, by its share of English function words."""
    words = re.findall(r"[^\W\d]+", " ".join(texts).casefold())
    return sum(word in _function_words() for word in words) >= LEAST_FUNCTION_WORDS * len(words)


@cache
def _article_for(word: str) -> str:
    import inflect  # The import takes a second or two, and most sweeps never need it.

    without_accents = unicodedata.normalize("NFD", word)
    return inflect.engine().a(without_accents).split()[0]


def with_article_for(before: str, word: str) -> str:
    """If `before` ends in "a" or "an", make that agree with the `word` that will follow it."""
    found = _LAST_ARTICLE.search(before)
    if found is None:
        return before
    start, is_capital = before[: found.start()], found[1][0].isupper()
    if is_capital and start.isupper() and word.isupper():
        article = _article_for(word.lower()).upper()  # An upper-case word would pass as initials.
    elif is_capital and not SENTENCE_START.search(start):
        return before  # This is a letter, as in "plan A".
    else:
        article = _article_for(word).capitalize() if is_capital else _article_for(word)
    return start + article + found[2]


@cache
def stop_words() -> frozenset[str]:
    # scikit-learn takes most of a second to import, so only those who need the list pay for it.
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS)


@cache
def _function_words() -> frozenset[str]:
    return stop_words() - _ALSO_FOREIGN
