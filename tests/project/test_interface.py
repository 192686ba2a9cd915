"""The code is held to its documented interface: nothing is missing, and nothing is unlisted."""

import inspect
import json
import re
import typing
from functools import reduce

import pyarrow.parquet as pq
import pytest
from architectures import CLASSIFIER, built, saved
from pydantic import BaseModel
from quick_edits import quick_edit
from samples import ROOT
from typer.main import get_command

import cct
from cct.cli import app
from cct.core.parameters import PARAMETERS
from cct.methods import METHODS
from cct.methods.method import Method
from cct.metrics import METRICS
from cct.spec.schema import Expansion, Spec

PAGES = "".join((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("interface", "python"))


def quoted(text):
    return re.findall("`([^`]+)`", text)


def rows(heading):
    """The first two cells of each row of the section's first table."""
    section = PAGES.partition(f"\n## {heading}\n")[2]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()[2:]
    return [tuple(cell.strip() for cell in line.split("|")[1:3]) for line in table]


def listed(heading):
    return {first.strip("`"): set(quoted(second)) for first, second in rows(heading)}


def test_commands_and_flags():
    commands = dict(get_command(app).commands)
    commands |= {f"store {name}": each for name, each in commands.pop("store").commands.items()}
    usages = [usage for first, _ in rows("Commands") for usage in quoted(first)]
    assert {
        re.match("cct ([a-z ]+) ", f"{usage} ")[1]: set(re.findall(r"--[\w-]+", usage))
        for usage in usages
    } == {
        name: {flag for each in command.params for flag in each.opts if flag.startswith("-")}
        for name, command in commands.items()
    }


PYTHON = [name for first, _ in rows("Reference") for name in quoted(first)]


def test_python_names():
    assert {re.match(r"cct\.(\w+)", name)[1] for name in PYTHON} == set(cct.__all__)


@pytest.mark.parametrize("usage", PYTHON)
def test_each_is_called_as_it_is_listed(usage):
    path, _, arguments = usage.removeprefix("cct.").rstrip(")").partition("(")
    member = reduce(getattr, path.split("."), cct)
    if arguments:
        positional, _, named = (re.findall(r"\w+", part) for part in arguments.partition("*"))
        parameters = {
            name: each
            for name, each in inspect.signature(member).parameters.items()
            if name != "self" and each.kind != each.VAR_POSITIONAL
        }
        assert list(parameters)[: len(positional)] == positional
        assert set(named) <= set(parameters)
        unlisted = [each for name, each in parameters.items() if name not in positional + named]
        assert [each for each in unlisted if each.default is each.empty] == []


def sections(model, name):
    yield name, set(model.model_fields)
    for key, field in model.model_fields.items():
        hints = [field.annotation]
        while hints:
            hints += typing.get_args(hint := hints.pop())
            if isinstance(hint, type) and issubclass(hint, BaseModel):
                yield from sections(hint, key if model is Spec else f"{name}.{key}")


def test_spec_keys():
    keys = dict(sections(Spec, "Top level"))
    keys["space"] = set(PARAMETERS)
    keys["Top level"] |= set(Expansion.model_fields)
    for name in ("concepts", "constraints"):
        keys[f"{name}.NAME"] = keys.pop(name)
    for name, method in METHODS.items():
        keys[f"methods.{name}"] = set(vars(method())) - {
            each.name for each in Method(name).parameters
        }
    assert listed("Spec keys") == keys


@pytest.mark.slow
def test_columns(loans_sweep):
    columns = listed("Columns")
    names = pq.read_schema(loans_sweep[0] / "out/trials.parquet").names
    general = {re.sub("^val_.*", "val_METRIC", re.sub("/.*", "/CONCEPT", name)) for name in names}
    assert general == columns["trials.parquet"] | set(PARAMETERS)
    assert set(PARAMETERS) == listed("Spec keys")["space"]
    assert columns["METRIC"] == set(METRICS)


@pytest.mark.slow
def test_summary_keys(loans_sweep):
    summary = json.loads((loans_sweep[0] / "out/summary.json").read_text())
    keys = listed("Keys of `summary.json`")
    assert set(summary) == keys["Top level"]
    assert set(summary["winner"]) == keys["winner"]
    assert set(summary["baselines"]["no_edit"]) == keys["winner"] | keys["baselines.NAME"]
    assert {*summary["concepts"]["branch"], "reason"} == keys["concepts.NAME"]


@pytest.mark.slow
def test_columns_and_summary_keys_in_place(tmp_path):
    source = saved(tmp_path / "model", built(CLASSIFIER, "bert"))
    results = cct.load_results(quick_edit(tmp_path, source))
    assert set(results.summary) == listed("Keys of `summary.json`")["In place"]
    columns, metrics = (
        listed("Columns"),
        {name for name in results.trials if name.startswith("val_")},
    )
    common = {name for name in columns["trials.parquet"] if "/" not in name} - {"val_METRIC"}
    assert set(results.trials) - metrics == common | columns["In place"]
    assert {name[4:].partition("/")[0] for name in metrics} <= columns["METRIC"]
