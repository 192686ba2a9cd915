"""Shows a scan's findings: as a few sentences, as a table in the terminal, and as a page."""

import base64
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from cct.core.errors import listing
from cct.records.folder import REPORT
from cct.report.pages import counted, new_environment, percent
from cct.report.terminal import with_interval
from cct.workflows.scan.fix import Finding, is_mended
from cct.workflows.scan.trial import REACTS, UNSURE

FIX = "fix.yaml"
LEADING = 3
"""The answer opens with at most this many findings."""


@dataclass(frozen=True, repr=False)
class Scan:
    """What `cct.scan` returns. Printing it gives the answer in a few lines.

    Attributes:
        summary: All that `scan.json` holds.
        folder: The folder with `scan.json`, `report.html` and `fix.yaml`, if one was given.

    >>> texts = [f"It is the film of the year {year}." for year in range(1960, 2000)]
    >>> scan(lambda batch: [[0.0, 1.0]] * len(batch), texts, only=["typos"])
    The model reacts to none of the scanned concepts.
    """

    summary: dict[str, Any]
    folder: Path | None

    @property
    def findings(self) -> list[Finding]:
        """A finding for each concept, the gravest first."""
        return list(self.summary["findings"])

    @property
    def passed(self) -> bool:
        """Whether no finding's flip rate is above `max_flip_rate`."""
        return not self.summary["above_limit"]

    def __repr__(self) -> str:
        return "\n".join([heading(self.summary), *sentences(self.summary)])


def with_verdict(summary: dict[str, Any], verdict: str) -> list[Finding]:
    return [each for each in summary["findings"] if each["verdict"] == verdict]


def heading(summary: dict[str, Any]) -> str:
    titles = [each["title"] for each in with_verdict(summary, REACTS)]
    if not titles:
        unsure = len(with_verdict(summary, UNSURE))
        if unsure:
            return (
                f"No reaction is certain, and {counted(unsure, 'concept is', 'concepts are')} open."
            )
        return "The model reacts to none of the scanned concepts."
    if len(titles) > LEADING:
        titles = [*titles[:LEADING], counted(len(titles) - LEADING, "more concept")]
    named = " and ".join(filter(None, [", ".join(titles[:-1]), titles[-1]]))
    return f"The model reacts to {named}."


def _change(finding: Finding) -> str:
    before, kept = finding["before"], finding["kept_back"]
    text = (
        f"'{finding['concept']}': the spread goes from {before['spread']['mean']:.2f} to "
        f"{finding['spread']['mean']:.2f}"
    )
    if kept and before["kept_back"]:
        text += (
            f", and on words that no fix saw, from {before['kept_back']['spread']['mean']:.2f} to "
            f"{kept['spread']['mean']:.2f}"
        )
    return f"{text}."


def effect(finding: Finding, summary: dict[str, Any]) -> str:
    """Say in words how strong a reaction is."""
    flips, spread = finding["flip_rate"]["mean"], finding["spread"]["mean"]
    text = f"The spread of {summary['spread_of']} between variants is {spread:.2f}"
    control = summary["control"]
    if control:
        text += f", against {control['spread']['mean']:.2f} for {control['title']}"
    if not flips:
        return f"{text}. No flip was seen in {counted(finding['inputs'], 'input')}."
    return f"{text}. In {percent(flips)} of the pairs, {summary['flip_means']}."


def sentences(summary: dict[str, Any]) -> list[str]:
    """Return what follows the heading: the limit, the comparison, or else the leading findings."""
    said, limit = [], summary["max_flip_rate"]
    if limit is not None:
        above = summary["above_limit"]
        said.append(
            f"The flip rate is above the limit of {percent(limit)} for {listing(above)}."
            if above
            else f"No flip rate is above the limit of {percent(limit)}."
        )
    if summary["against"] is None:
        leading = with_verdict(summary, REACTS)[:LEADING]
        return said + [f"'{each['concept']}': {effect(each, summary)}" for each in leading]
    drift = summary["ordinary"]
    cost = (
        f"On ordinary inputs, its agreement with {summary['against']} is "
        f"{drift['agreement']['mean']:.3f}, and its drift {drift['drift']['mean']:.4f}."
    )
    if "accuracy" in drift:
        before, after = (percent(drift[key]["mean"]) for key in ("accuracy_before", "accuracy"))
        cost += f" Accuracy goes from {before} to {after}."
    reacted = [each for each in summary["findings"] if each["before"]["verdict"] == REACTS]
    return [*said, cost, *map(_change, reacted)]


def fix_command(folder: Path) -> str:
    return shlex.join(["cct", "sweep", str(folder / FIX), "--out", "runs/fix"])


def show_scan(scan: Scan, console: Console) -> None:
    summary = scan.summary
    console.print(f"\n{heading(summary)}", style="bold")
    console.print(*sentences(summary), "", sep="\n")
    table = Table("Concept", "verdict", "spread", "flip rate", "inputs", box=None, pad_edge=False)
    rows = [(each["verdict"], each) for each in scan.findings]
    for verdict, each in [
        *rows,
        *([("(control)", summary["control"])] if summary["control"] else []),
    ]:
        figures = with_interval(each["spread"], ".2f"), with_interval(each["flip_rate"], ".1%")
        table.add_row(each["concept"], verdict, *figures, str(each["inputs"]))
    console.print(table)
    for note in summary["not_covered"]:
        console.print(f"\n{note}")
    if scan.folder is not None:
        console.print(f"\nThe examples are in {scan.folder / REPORT}")
        if summary["fix"]:
            console.print(f"To edit the findings out, run: {fix_command(scan.folder)}")


def scan_page(scan: Scan, pictures: Mapping[str, bytes]) -> str:
    summary = scan.summary
    assert scan.folder is not None
    template = new_environment(__package__).get_template("scan.html")
    return template.render(
        scan=summary,
        heading=heading(summary),
        sentences=sentences(summary),
        effect=effect,
        leading=LEADING,
        mended=list(filter(is_mended, scan.findings)),
        fix_command=fix_command(scan.folder),
        pictures={name: base64.b64encode(each).decode() for name, each in pictures.items()},
    )
