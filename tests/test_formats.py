"""What a release stored must open in every later one. Never write the fixtures again."""

import inspect
import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import ROOT, cli, refusal

import cct
import cct.model
from cct.saving.storable import _KINDS

FORMAT_1 = ROOT / "tests/fixtures/format_1"


def fixture_rows():
    """The sweep's data. It draws no random number, so that no library's change can alter it."""
    row = np.arange(400)
    north, approved = row // 2 % 2, row % 2
    return pd.DataFrame(
        {
            "income": 30 * approved + row * 37 % 41,
            "distance": 50 * north + row * 11 % 23,
            "age": 20 + row * 7 % 43,
            "channel": np.array(["web", "phone", "post"])[row % 3],
            "branch": np.where(north, "north", "south"),
            "approved": np.where(approved, "yes", "no"),
        }
    )


@pytest.fixture
def sweep(tmp_path):
    fixture_rows().to_csv(tmp_path / "rows.csv", index=False)
    return shutil.copytree(FORMAT_1 / "sweep", tmp_path / "sweep")


def test_the_model_gives_the_logits_that_it_gave():
    model = cct.load_model(FORMAT_1 / "sweep/model")
    expected = json.loads((FORMAT_1 / "logits.json").read_text())
    np.testing.assert_allclose(model(fixture_rows()[:6]), expected, atol=1e-4)
    assert model.predict(fixture_rows()[:2]) == ["no", "yes"]


def test_the_sweep_opens_whole(sweep):
    results = cct.load_results(sweep)
    stored = pq.read_table(sweep / "trials.parquet").to_pandas()
    pd.testing.assert_frame_equal(results.trials[stored.columns], stored)
    assert results.summary.items() >= json.loads((sweep / "summary.json").read_text()).items()
    assert results.spec["concepts"]["branch"]["role"] == "suppress"
    assert cli("report", sweep).exit_code == 0
    assert "branch" in (sweep / "report.html").read_text(encoding="utf-8")


def test_the_sweep_goes_on_and_keeps_its_trials(sweep, tmp_path):
    before = cct.load_results(sweep).trials
    moved = {"data.path": tmp_path / "rows.csv"}
    after = cct.sweep(sweep / "spec.yaml", sweep, trials=2, overrides=moved)
    pd.testing.assert_frame_equal(after.trials[before.columns][: len(before)], before)
    assert after.summary["trials"]["ok"] == after.summary["test_reads"] == 2
    assert cli("export", sweep, "--trial", "winner", "--to", tmp_path / "winner").exit_code == 0


def test_a_spec_key_that_is_newer_than_the_sweep_does_not_make_it_another(sweep, tmp_path):
    manifest = json.loads((sweep / "journal/sweep.json").read_text())
    del manifest["spec"]["gates"]["temperature"]
    (sweep / "journal/sweep.json").write_text(json.dumps(manifest))
    command = ("sweep", sweep / "spec.yaml", "--out", sweep, f"--set=data.path={tmp_path}/rows.csv")
    assert "gates.temperature" in refusal(*command, "--set=gates.temperature=2")
    assert cli(*command).exit_code == 0


def test_every_part_of_a_model_keeps_its_name_and_its_arguments():
    for kind, arguments in json.loads((FORMAT_1 / "model_parts.json").read_text()).items():
        inspect.signature(_KINDS[kind].__init__).bind(None, **dict.fromkeys(arguments))


@pytest.mark.parametrize(
    "file",
    [
        "spec.yaml",
        "summary.json",
        "trials.parquet",
        "journal/sweep.json",
        "journal/survey.json",
        "journal/trial-t00001.json",
        "model/model.json",
    ],
)
def test_a_newer_format_is_refused(file, sweep, tmp_path):
    path = sweep / file
    if path.suffix == ".parquet":
        pq.write_table(pq.read_table(path).replace_schema_metadata({"cct_format": "2"}), path)
    elif path.suffix == ".yaml":
        path.write_text(path.read_text().replace("format: 1", "format: 2"))
    else:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))
    command = {
        "journal": ("export", sweep, "--trial", "winner", "--to", tmp_path / "winner"),
        "model": ("apply", path.parent, tmp_path / "rows.csv", "--to", tmp_path / "out.parquet"),
    }.get(path.parent.name, ("report", sweep))
    assert "has format 2, and this cct reads up to format 1. Upgrade cct." in refusal(*command)
