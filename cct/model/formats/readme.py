"""The README of an export: what was edited, the measured effect, and the lines that load it."""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from cct.core.console import printable
from cct.records.record import Record


@dataclass(frozen=True)
class Provenance:
    spec: dict[str, Any]
    summary: dict[str, Any] | None
    run: Record


def _escaped(value: object) -> str:
    """Escape user-supplied text, so that it is not read as Markdown or HTML."""
    return re.sub(r"([\\`*\[\]<>|&!#])", r"\\\1", " ".join(printable(str(value)).split()))


def _without_folders(name: str) -> str:
    """Shorten an absolute path in a model's name to its last part, to hide local folders."""
    library, colon, rest = name.partition(":")
    return f"{library}{colon}{PurePath(rest).name if PurePath(rest).is_absolute() else rest}"


def _cell(figure: dict[str, float] | None) -> str:
    return f"{figure['mean']:.4g} ({figure['low']:.4g} to {figure['high']:.4g})" if figure else "-"


def _figures(about: Provenance) -> list[str]:
    summary = about.summary or {"winner": None, "baselines": {}}
    models = (summary["winner"], *summary["baselines"].values())
    tested = next((m for m in models if m and m["trial_id"] == about.run.job.trial_id), None)
    if tested is None:
        rows = [f"| {_escaped(name)} | {value:.4g} |" for name, value in about.run.metrics.items()]
        return ["| On validation, which the search chose on | This model |", "|---|---|", *rows]
    before = (
        summary["baselines"].get("original") or summary["baselines"].get("no_edit") or {}
    ).get("test", {})
    rows = [
        f"| {_escaped(n)} | {_cell(each)} | {_cell(before.get(n))} |"
        for n, each in tested["test"].items()
    ]
    return [
        "| On test, with 95% intervals | This model | Without the edit |",
        "|---|---|---|",
        *rows,
    ]


def readme(about: Provenance, lines: str, notes: list[str], earlier: str) -> str:
    """Return an export's README, merged with `earlier`, the source model's README."""
    metadata = re.match(r"(---\r?\n.*?\n---\r?\n)?", earlier, re.DOTALL)
    assert metadata is not None
    card = earlier[metadata.end() :].strip()
    below = f"\n---\n\nWhat follows is the source's README, from before this edit.\n\n{card}\n"
    edit = "\n".join([_about_the_edit(about, lines), *(f"{_escaped(note)}\n" for note in notes)])
    return metadata[0] + edit + (below if card else "")


def _about_the_edit(about: Provenance, lines: str) -> str:
    params, suppress = about.run.params(about.run.final_recipe), about.run.suppress
    source = _escaped(_without_folders(about.spec["source"]["name"]))
    edit = "Nothing is suppressed."
    if suppress:
        edit = (
            f"It suppresses {', '.join(map(_escaped, suppress))}, by the method "
            f"{_escaped(_without_folders(params['method']))} at {_escaped(params['layer'])}."
        )
    return "\n".join(
        [
            f"# {_escaped(about.spec['name'])}",
            "",
            f"cct made this from {source}, whose licence still applies. {edit}",
            "",
            "With this folder as `PATH`:",
            "",
            f"```python\n{lines}\n```",
            "",
            *_figures(about),
            "",
            "The figures hold for inputs like the sweep's. They do not prove a concept gone.",
            "",
        ]
    )
