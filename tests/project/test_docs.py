"""The manual is held to the code."""

import re

import pytest
from pydantic import BaseModel
from samples import ROOT

import cct
from cct.methods import METHODS
from cct.metrics import METRICS
from cct.spec import schema
from cct.spec.loader import load_matrix, load_spec
from cct.spec.yaml_text import parse_yaml


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name, language):
    return re.findall(f"```{language}\n(.*?)```", page(name), re.DOTALL)


def unmentioned(names, text):
    return [name for name in names if f"`{name}`" not in text]


def test_every_spec_key_is_listed():
    sections = [
        each
        for each in vars(schema).values()
        if isinstance(each, type) and issubclass(each, BaseModel)
    ]
    assert (
        unmentioned({key for section in sections for key in section.model_fields}, page("spec.md"))
        == []
    )


@pytest.mark.slow
def test_every_metric_option_and_summary_key_is_listed(loans_sweep):
    summary = cct.load_results(loans_sweep[0] / "out").summary
    assert (
        unmentioned(
            [*summary, *summary["winner"], *summary["concepts"]["branch"]], page("results.md")
        )
        == []
    )
    assert unmentioned(METRICS, page("metrics.md")) == []
    options = [option for method in METHODS.values() for option in vars(method())]
    assert unmentioned(options, page("methods.md")) == []


@pytest.mark.slow
def test_the_examples_of_methods_run():
    names = {}
    for block in blocks("methods.md", "python"):
        exec(block, names)
    features, colour = names["features"], names["colour"]

    def separation(edited):
        return (edited[colour == 0].mean(0) - edited[colour == 1].mean(0)).norm()

    own = names["DropMeans"]().fit(features, {"colour": colour})
    assert (
        max(separation(names["without_colour"]), separation(own(features)))
        < separation(features) / 4
    )


def test_the_example_specs_are_valid():
    (whole, matrix), (concepts,) = blocks("spec.md", "yaml"), blocks("data.md", "yaml")
    assert (
        len(load_spec(parse_yaml(whole, "spec.md") | parse_yaml(concepts, "data.md")).concepts) == 7
    )
    assert len(load_matrix(parse_yaml(matrix, "spec.md")).cells) == 12


@pytest.mark.parametrize(
    "path", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(path):
    for file, heading in re.findall(
        r"\]\(([\w/.-]+\.md)(?:#([\w-]+))?\)", path.read_text(encoding="utf-8")
    ):
        headings = re.findall(
            r"^#+ (.*)", (path.parent / file).read_text(encoding="utf-8"), re.MULTILINE
        )
        anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
        assert heading in ["", *anchors], file


def test_the_test_command_can_collect_every_file_in_one_run():
    names = [path.name for path in ROOT.glob("tests/**/test_*.py")]
    assert len(set(names)) == len(names)
