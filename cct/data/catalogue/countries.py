"""The world's larger countries, from the countryinfo library."""

from typing import Any

FEWEST_PEOPLE = 2_000_000
"""Smaller countries and territories are left out, as texts seldom name them."""

DISSOLVED = {"Serbia and Montenegro", "Burma"}
"""The library also lists these former names."""


def larger_countries() -> list[Any]:
    from countryinfo import all_countries

    large = (each for each in all_countries() if (each.population() or 0) >= FEWEST_PEOPLE)
    return [each for each in large if each.name() not in DISSOLVED]
