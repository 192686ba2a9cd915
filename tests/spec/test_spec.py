"""Bad specs are refused with the key and the valid choices, before Ray starts."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import ROOT, cli, refusal, write_spec

from cct.core.errors import InputError
from cct.core.parameters import Range
from cct.spec.loader import load_matrix, load_spec, parse_overrides
from cct.spec.yaml_text import parse_yaml, to_yaml
from cct.workflows.new_head.planning.problem import plan_problem


@pytest.fixture(autouse=True)
def without_ray(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("serch.trials=3", ["serch", "Did you mean 'search'", "objectives"]),
        ("search.sampler=tep", ["search.sampler", "'tpe'", "nsga2, random, grid"]),
        ("search.trials=0", ["search.trials", "greater than 0"]),
        ("space.layers=code", ["space.layers", "'layer'"]),
        ("space.layer=conv9", ["space.layer", "conv9", "conv1, conv2, conv3, code"]),
        ("space.method=iim", ["space.method", "'iin'"]),
        ("space.method=python:nowhere.py:Mine", ["space.method", "nowhere.py does not exist"]),
        ("space.prototype=[mean, meidan]", ["space.prototype", "'median'"]),
        ("space.zb={low: 8, high: 2}", ["space.zb", "empty"]),
        ("space.zb=[]", ["space.zb", "empty"]),
        ("space.zb=2.5", ["space.zb", "whole number"]),
        ("space.zb=400", ["space.zb", "at most 170"]),
        ("space.weight_decay={low: 0, high: 1, log: true}", ["space.weight_decay", "log range"]),
        ("concepts.color=search", ["concepts.color", "'colour'", "marker, loop"]),
        ("concepts.colour=remove", ["concepts.colour.role", "suppress, search, keep"]),
        ("concepts.colour.reference=pink", ["concepts.colour.reference", "pink", "yellow"]),
        ("concepts={colour: keep}", ["nothing to search"]),
        ("concepts.digit=search", ["the target cannot be a concept"]),
        ("objectives=[leakage]", ["objectives", "leakage/colour"]),
        ("objectives=acuracy", ["objectives", "'accuracy'"]),
        ("objectives=tpr_gap/loop", ["tpr_gap/loop", "cannot be scored"]),
        ("constraints.accuracy={min: 0.9, max: 0.1}", ["constraints.accuracy", "empty"]),
        ("methods.iin.step=3", ["methods.iin", "'steps'"]),
        ("methods.iin.rho=2", ["methods.iin", "less than 1"]),
        ("source=timm:resnet18", ["source", "kind digits"]),
        ("resources.gpu=many", ["resources.gpu", "many"]),
        ("name=../elsewhere", ["name", "slash"]),
        ("format=2", ["format 2", "Upgrade"]),
        ("search", ["KEY=VALUE"]),
    ],
)
def test_refusals_name_the_key_and_the_fix(setting, words, tmp_path):
    message = refusal("sweep", "--set", setting)
    assert [word for word in words if word not in message] == []
    assert list(tmp_path.iterdir()) == []


def test_a_grid_refuses_a_continuous_range():
    grid = ["--set", "search.sampler=grid"]
    assert "continuous" in refusal(
        "sweep", *grid, "--set", "space.learning_rate={low: 0.1, high: 1}"
    )
    assert cli("sweep", *grid, "--dry-run").exit_code == 0


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("data: [unclosed", "line 1"),
        ("data: {kind: digits}\ndata: {}", "line 2: the key 'data' is given twice"),
        ("data: {kind: digits}", "concepts is required"),
        ("data: digits\nconcepts: {colour: search}", "data: 'digits' is not a section"),
        ("just words", "not a spec"),
        ("a: !!python/object/apply:os.getcwd []", "line 1"),
        ("[" * 5000, "nesting"),
        ("a: &a [*a]", "aliases"),
        (BOMB, "aliases"),
        ("# padding\n" * 200_000, "limit of 1,000,000 bytes"),
    ],
    ids=range(10),
)
def test_bad_files_are_refused(text, words, tmp_path):
    (tmp_path / "bad.yaml").write_text(text)
    assert words in refusal("sweep", "bad.yaml")


def test_an_unknown_spec_lists_the_built_in_ones():
    assert "digits" in refusal("sweep", "no_such.yaml")


def test_paths_start_at_the_spec_and_those_of_set_at_the_working_folder(tmp_path):
    (tmp_path / "specs").mkdir()
    spec = {
        "data": {"train": "a.csv"},
        "concepts": {"s": "search"},
        "source": "python:net.py:build",
    }
    loaded = load_spec(
        write_spec(tmp_path / "specs", spec),
        parse_overrides(["data.test=#1: b.csv", "source.pooling=cls"]),
    )
    assert (loaded.data.train, loaded.data.test) == (
        tmp_path / "specs/a.csv",
        tmp_path / "#1: b.csv",
    )
    assert (loaded.source.name, loaded.source.pooling) == (
        f"python:{tmp_path}/specs/net.py:build",
        "cls",
    )


def test_set_changes_one_option_of_a_users_method(tmp_path):
    name = "python:v1.2/mine.py:Mine"
    spec = {"data": {"train": "a.csv"}, "concepts": "auto", "methods": {name: {"a": 1, "b": 2}}}
    loaded = load_spec(write_spec(tmp_path, spec), parse_overrides([f"methods.{name}.b=3"]))
    assert loaded.methods == {f"python:{tmp_path}/v1.2/mine.py:Mine": {"a": 1, "b": 3}}


def test_a_users_method_may_have_options_in_a_sweep_that_does_not_use_it():
    name = f"python:{ROOT}/tests/support/user_code/methods.py:DropMeans"
    problem = plan_problem(load_spec("digits", {"space.method": "leace", "methods": {name: {}}}))
    assert problem.space.choices("method") == ["leace"]
    with pytest.raises(InputError, match="DropMeanz"):
        plan_problem(load_spec("digits", {"methods": {f"{name[:-1]}z": {}}}))


def test_set_reads_numbers_and_leaves_words_alone():
    spec = load_spec(
        None,
        parse_overrides(
            ["space.learning_rate=1e-3", "data.positive=no", "space.zb={low: 1, high: 4}"]
        ),
    )
    assert (spec.space["learning_rate"], spec.data.positive, spec.space["zb"]) == (
        [0.001],
        "no",
        Range(1, 4),
    )


@given(
    st.text()
    | st.sampled_from(["1e3", "no", "null", "007", "1_0", "a: b", "#", "2024-01-01"])
    | st.floats(-1e9, 1e9)
)
@pytest.mark.slow
def test_what_is_written_reads_back_the_same(value):
    assert parse_yaml(to_yaml({"key": value}), "test") == {"key": value}
    assert parse_yaml(f"key: {to_yaml(value, inline=True)}", "test") == {"key": value}


def test_the_filled_spec_is_complete_and_fills_to_itself():
    filled = plan_problem(load_spec(None)).spec.model_dump(mode="json")
    assert None not in filled["space"].values()
    assert (
        plan_problem(load_spec(parse_yaml(to_yaml(filled), "test"))).spec.model_dump(mode="json")
        == filled
    )


def test_a_dry_run_shows_the_work_ahead_and_writes_nothing(tmp_path):
    shown = cli("sweep", "--dry-run").stdout
    assert all(
        words in shown for words in ("representative", "Groups of colour", "iin at code: at most 2")
    )
    assert "Warning" not in shown
    assert list(tmp_path.iterdir()) == []


def test_an_experiment_is_found_by_its_name_and_its_path(monkeypatch):
    monkeypatch.chdir(ROOT)
    names = (
        "null_adult",
        "search_spaces/experiments/null_adult.yaml",
    )
    first, *others = (load_matrix(name).cells[0].spec for name in names)
    assert others == [first]
    assert first.data.files()[0].is_relative_to(ROOT / "data")
