"""Sentences on a shortcut that training and validation share, or on why none was shown."""

from collections.abc import Mapping
from typing import Any

from cct.report.pages import counted, percent

Found = Mapping[str, Any]


def telling_part(shortcut: Found) -> Found | None:
    return next((each for each in shortcut["parts"] if each["tells"]), None)


def shortcut_heading(shortcut: Found, concepts: Mapping[str, Found]) -> str | None:
    """Return the answer's headline, or None if there is no sign of a shortcut."""
    part, name = telling_part(shortcut), shortcut["concept"]
    if name and concepts[name].get("description"):
        return f"There is a shortcut. {concepts[name]['description'].removesuffix('.')}"
    if part:
        return f"There is a shortcut: the class follows from {part['title']} alone"
    return name and "There is a shortcut: nearly all rows of each class share some other property"


def _of_the_part(shortcut: Found) -> list[str]:
    part = telling_part(shortcut)
    if part is None:
        return []
    return [
        f"A model that sees only {part['title']} gets {percent(part['accuracy'])} right, where "
        f"guessing gets {percent(part['chance'])}."
    ]


def _of_its_absence(shortcut: Found) -> list[str]:
    if shortcut["concept"]:
        return []
    if telling_part(shortcut):
        return [
            "The rows that break it could not be found, so the model was not freed of it. Add rows "
            "from another source, or try a stronger source model in `space.source`."
        ]
    return [
        f"No shortcut was shown, so no unlabelled groups are weighted. {shortcut['why_none']} That "
        "does not prove that there is none: rows from another time, place or source would tell."
    ]


def shortcut_sentences(shortcut: Found, concepts: Mapping[str, Found]) -> list[str]:
    """Say what was found before the first trial."""
    heading = shortcut_heading(shortcut, concepts)
    return [
        *([f"{heading}."] if heading else []),
        *_of_the_part(shortcut),
        *_of_its_absence(shortcut),
    ]


def shortcut_outcome(summary: Found) -> list[str]:
    """Say what the shortcut means for the test figures."""
    shortcut, said = summary["shortcut"], []
    breaking = shortcut["breaking"] or {}
    if "winner" in breaking:
        own = breaking["winner"]
        text = (
            f"On the {counted(breaking['rows'], 'test row')} that break it, the model gets "
            f"{percent(own['mean'])} right ({percent(own['low'])} to {percent(own['high'])})"
        )
        if "no_edit" in breaking:
            text += f", and the plain model {percent(breaking['no_edit']['mean'])}"
        said.append(f"{text}. Expect about that on rows from another source.")
    if shortcut["concept"] or telling_part(shortcut):
        said.append(
            "If the test rows come from the same source as the others, their accuracy is only an "
            "upper bound for new rows."
        )
    if shortcut["concept"]:
        said.append(
            "The groups are model-labelled. If the property is a rightful sign of the class, "
            "export `no_edit` instead."
        )
    return [*_of_the_part(shortcut), *said, *_of_its_absence(shortcut)]
