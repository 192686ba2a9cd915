"""Input that is easy to get wrong in silence: idle options, wide files, workbooks, odd labels."""

import re
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from format_1_data import sweep_specs, table, write_data
from samples import changed, cli, refusal, sweep_here, write_spec

import cct
from cct.core import limits
from cct.data.layout import DataFile, Layout
from cct.data.tables.formats import read_table
from cct.run.planned import plan_sweeps
from cct.spec.loader import load_matrix, load_spec
from cct.workflows.new_head.planning.problem import plan_problem
from cct.workflows.new_head.workflow import NewHead


@pytest.fixture(scope="module")
def specs(tmp_path_factory):
    return sweep_specs(write_data(tmp_path_factory.mktemp("data")))


def idle(problem):
    return list(problem.idle_keys)


@pytest.mark.parametrize(
    ("kind", "key", "value"),
    [
        ("features", "methods.cflow", {"epochs": 3}),
        ("images", "target_network.width", 8),
        ("images", "source.max_tokens", 8),
        ("features", "source.image_size", 8),
        ("features", "source.pooling", "cls"),
        ("features", "target_network.channels", 8),
        ("features", "target_network.trained_first", True),
        ("features", "space.zb", 1),
        ("features", "space.tolerance", 0.5),
        ("features", "space.gate_every", 3),
        ("features", "gates", {"temperature": 3}),
        ("text", "data.sheet", "First"),
        ("text", "data.root", "images"),
    ],
)
def test_an_option_that_does_nothing_earns_a_warning(kind, key, value, specs):
    spec = changed(specs[kind], target_network={"name": "cnn" if kind == "images" else "small"})
    assert idle(plan_problem(load_spec(spec, {key: value}))) == [key]


def test_in_a_matrix_an_option_is_idle_only_if_no_sweep_uses_it(specs):
    spec = changed(specs["features"], methods={"iin": {"steps": 3}, "cflow": {"epochs": 3}})
    matrix = load_matrix(spec | {"matrix": {"space.method": ["leace", "iin"]}})
    for sweep in plan_sweeps(matrix, NewHead()):
        warned = [each.split("`")[1] for each in sweep.warnings if "has no effect" in each]
        assert warned == ["methods.cflow"]


def test_a_separator_does_nothing_for_parquet(specs, tmp_path):
    table().to_parquet(tmp_path / "rows.parquet")
    data = {"path": str(tmp_path / "rows.parquet"), "target": "approved", "separator": ";"}
    assert idle(plan_problem(load_spec(specs["features"] | {"data": data}))) == ["data.separator"]


@pytest.mark.parametrize("kind", ["table", "images", "waterbirds", "mnist"])
@pytest.mark.slow
def test_a_spec_with_its_defaults_written_out_has_no_idle_option(kind, specs):
    filled = plan_problem(load_spec(specs[kind])).spec
    assert idle(plan_problem(load_spec(filled.model_dump(mode="json")))) == []


@pytest.mark.slow
def test_a_class_that_only_test_has_counts_as_an_error(specs, tmp_path):
    frame = table().assign(split=np.where(np.arange(400) < 320, "train", "test"))
    frame.loc[399, "approved"] = "withdrawn"
    frame.assign(income=100 * (frame["approved"] == "yes")).to_csv(
        tmp_path / "rows.csv", index=False
    )
    data = {"path": "rows.csv", "target": "approved", "split": "split"}
    summary = sweep_here(
        tmp_path, specs["features"] | {"data": data, "space": {"method": "leace"}}
    ).summary
    assert summary["baselines"]["no_edit"]["test"]["accuracy"]["mean"] == 79 / 80


@pytest.mark.parametrize("ending", ["csv", "parquet", "jsonl", "npz"])
def test_the_column_limit_holds_for_every_format(ending, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COLUMNS", 5)
    frame, path = table(), tmp_path / f"rows.{ending}"
    {
        "csv": lambda: frame.to_csv(path, index=False),
        "parquet": lambda: pq.write_table(pa.Table.from_pandas(frame), path),
        "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        "npz": lambda: np.savez(path, **{n: np.array(c.tolist()) for n, c in frame.items()}),
    }[ending]()
    assert "6 columns, past the limit of 5" in refusal("init", path, "--target", "approved")


def test_a_spec_that_is_a_mapping_has_the_limits_of_a_file():
    endless = {}
    endless["data"] = endless
    with pytest.raises(cct.InputError, match="levels of nesting"):
        cct.sweep(endless)


def test_a_measured_target_is_refused_for_what_it_is(tmp_path):
    table().assign(price=np.arange(400) / 7).to_csv(tmp_path / "rows.csv", index=False)
    message = refusal(
        "init", tmp_path / "rows.csv", "--target", "price", "--set=data.task=classification"
    )
    assert "measurement" in message
    assert "limit" not in message


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, change(content))


@pytest.fixture
def workbook(tmp_path):
    table().to_excel(tmp_path / "rows.xlsx", index=False)
    book = openpyxl.load_workbook(tmp_path / "rows.xlsx")
    book.active["C7"] = "=20+22"
    book.save(tmp_path / "rows.xlsx")
    return tmp_path / "rows.xlsx"


@pytest.mark.parametrize("stored", [b"<v></v>", b"<v>0</v>"])
def test_a_formula_without_a_value_is_refused_where_it_is_used(stored, workbook):
    rewritten(workbook, lambda xml: re.sub(rb"</f><v ?(/|></v)>", b"</f>" + stored, xml))
    init = ("init", workbook, "--target", "approved", "--concept", "branch")
    assert "row 7, column 'age' is a formula" in refusal(*init)
    assert cli(*init, "--set", "data.drop=age").exit_code == 0


@pytest.mark.parametrize("settings", [rb"\g<0>", b""], ids=["with settings", "without"])
def test_a_formula_with_a_value_is_read(settings, workbook):
    rewritten(workbook, lambda xml: re.sub(rb"<calcPr[^>]*>", settings, xml))
    rewritten(workbook, lambda xml: re.sub(rb"</f><v ?(/|></v)>", b"</f><v>42</v>", xml))
    frame = read_table(DataFile(workbook, ["approved"]), Layout(kind="table", target="approved"))
    assert frame["age"].iloc[5] == "42"


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml.replace(
            b"schemas.openxmlformats.org/spreadsheetml/2006/main",
            b"purl.oclc.org/ooxml/spreadsheetml/main",
        ).replace(
            b"schemas.openxmlformats.org/officeDocument/2006/relationships",
            b"purl.oclc.org/ooxml/officeDocument/relationships",
        ),
        lambda xml: xml[: len(xml) // 2] if b"<sheetData" in xml else xml,
        lambda xml: xml.replace(b't="n"', b't="s"'),
        lambda xml: b"",
    ],
)
def test_a_strict_or_damaged_workbook_gets_a_message(change, workbook):
    rewritten(workbook, change)
    assert "or as CSV" in refusal("init", workbook, "--target", "approved")


def test_control_characters_never_reach_the_terminal(specs, tmp_path):
    frame = table().rename(columns={"age": "age\x1b[2J"})
    frame = frame.replace({"north": "\x1b]0;north\x07", "yes": "y\x9b31m\u202ees"})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    data = {"path": "rows.csv", "target": "approved"}
    spec = write_spec(tmp_path, specs["features"] | {"data": data})
    shown = cli("sweep", spec, "--dry-run").output + refusal("sweep", spec, "--set=data.positive=x")
    shown += cli("init", tmp_path / "rows.csv", "--target", "approved").output
    assert "\\x1b]0;north" in shown
    assert all(character.isprintable() or character == "\n" for character in shown)
