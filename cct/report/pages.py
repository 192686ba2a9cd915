"""Rendering the HTML report from Jinja templates, with every value escaped."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cct.metrics import family
from cct.records.folder import FIGURES
from cct.report import commands, no_winner, overview, vocabulary
from cct.report.front import trade_off
from cct.report.pictures import read_pictures
from cct.report.scales import Scale
from cct.report.sweep_report import PageSection, SweepReport
from cct.spec.matrix import describe
from cct.spec.yaml_text import to_yaml

if TYPE_CHECKING:
    from jinja2 import Environment


def number(value: float, signed: bool = False) -> str:
    text = f"{value:+.3f}" if signed else f"{value:.3f}"
    return "0.000" if float(text) == 0 else text.replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    """Format a share as a percentage, rounded so that it agrees with the three-decimal form."""
    return f"{round(share, 3):.1%}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def new_environment(package: str) -> "Environment":
    """Return a renderer for the templates of a package, which may use the shared ones."""
    from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

    made = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("cct.report")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.globals |= {"words": vocabulary, "Scale": Scale}
    made.filters |= {
        "number": number,
        "percent": percent,
        "counted": counted,
        "family": family,
        "metric": vocabulary.metric_name,
        "settings": describe,
        "without_credentials": commands.without_credentials,
        "yaml": to_yaml,
    }
    return made


def _sweep_environment(report: type[SweepReport]) -> "Environment":
    made = new_environment(report.templates)
    made.globals |= {
        "report": report,
        "no_winner": no_winner,
        "overview": overview,
        "commands": commands,
    }
    made.filters["model"] = report.model_name
    return made


# Compiling the templates takes half of a report's time, so a process does it once.
_environment: Callable[..., "Environment"] = cache(_sweep_environment)


def _sections(sweep: SweepReport, *, has_plots: bool) -> list[PageSection]:
    sections = [
        PageSection("trade-off", "The trade-off", has_plots),
        PageSection(
            "baselines",
            "Against the baselines" if sweep.winner else "The baselines",
            sweep.baselines,
        ),
        *sweep.sections(),
        PageSection("pictures", "Pictures", sweep.pictures),
        PageSection("warnings", "Warnings", sweep.other_warnings()),
        PageSection("reproduce", "How to reproduce it"),
        PageSection("glossary", "Glossary"),
    ]
    return sorted((each for each in sections if each.is_shown), key=lambda each: not each.leads)


def sweep_page(sweep: SweepReport) -> str:
    traded = trade_off(sweep)
    template = _environment(type(sweep)).get_template("sweep.html")
    return template.render(
        sweep=sweep,
        summary=sweep.summary,
        winner=sweep.winner,
        untouched=sweep.untouched,
        trade_off=traded,
        sections=_sections(sweep, has_plots=bool(traded["plots"])),
    )


def matrix_page(cells: list[dict[str, Any]], reports: list[SweepReport], folder: Path) -> str:
    report, sweeps = type(reports[0]), list(zip(cells, reports, strict=True))
    answers = [cell | sweep.summary for cell, sweep in sweeps if sweep.summary]
    captions = {"by_setting": "Each model's test figures under each setting."} | report.captions([])
    template = _environment(report).get_template("matrix.html")
    return template.render(
        sweeps=sweeps,
        answers=answers,
        tables=overview.by_setting(answers, report),
        pictures=read_pictures(folder / FIGURES, captions),
    )
