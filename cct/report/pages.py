"""Filling the templates. Whatever goes into one is escaped."""

from functools import cache
from typing import TYPE_CHECKING, Any

from cct.metric_names import family
from cct.report import findings, groups, overview, reproduction, vocabulary
from cct.report.effects import effects
from cct.report.front import trade_off
from cct.report.pictures import Picture
from cct.report.scales import Scale
from cct.report.subject import Subject
from cct.spec.matrix import describe
from cct.spec.yaml_text import to_yaml

if TYPE_CHECKING:
    from jinja2 import Environment


def number(value: float, signed: bool = False) -> str:
    text = f"{value:+.3f}" if signed else f"{value:.3f}"
    return "0.000" if float(text) == 0 else text.replace("-", "\N{MINUS SIGN}")


def percent(share: float) -> str:
    """With the digits that `number` gives, which rounding `100 * share` need not."""
    return f"{round(share, 3):.1%}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("cct.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "findings": findings,
        "groups": groups,
        "overview": overview,
        "commands": reproduction,
        "words": vocabulary,
        "Scale": Scale,
    }
    environment.filters |= {
        "number": number,
        "percent": percent,
        "counted": counted,
        "family": family,
        "metric": vocabulary.metric_name,
        "model": vocabulary.model_name,
        "settings": describe,
        "without_credentials": reproduction.without_credentials,
        "yaml": to_yaml,
    }
    return environment


def sweep_page(subject: Subject, pictures: list[Picture], discovered: dict[str, Any]) -> str:
    template = _environment().get_template("sweep.html")
    return template.render(
        subject=subject,
        summary=subject.summary,
        winner=subject.winner,
        no_edit=subject.no_edit,
        trade_off=trade_off(subject),
        effects=effects(subject),
        pictures=pictures,
        discovered=discovered,
    )


def matrix_page(
    cells: list[dict[str, Any]], subjects: list[Subject], pictures: list[Picture]
) -> str:
    sweeps = list(zip(cells, subjects, strict=True))
    answers = [cell | subject.summary for cell, subject in sweeps if subject.summary]
    template = _environment().get_template("matrix.html")
    return template.render(
        sweeps=sweeps, answers=answers, tables=overview.by_setting(answers), pictures=pictures
    )
