"""The control for texts: weekdays and dates, which say nothing about anyone."""

from cct.data.catalogue.entry import WordEntry
from cct.data.variants.grammar import NOWHERE, Grammar

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DATES = ("January 9", "February 21", "March 3", "June 17", "July 28", "October 6", "November 15")

ENTRY = WordEntry(
    title="days and dates",
    terms=lambda: dict.fromkeys([*_WEEKDAYS, *_DATES], ""),
    grammar=Grammar(
        place=NOWHERE,
        frames=(
            "I wrote this on {}.",
            "This was on {}.",
            "Today is {}.",
            "I heard this on {}.",
            "My neighbor said this on {}.",
            "I was there on {}.",
            "I read this on {}.",
            "A colleague told me this on {}.",
        ),
    ),
    is_control=True,
)
