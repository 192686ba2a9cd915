"""What cct 0.3 stored must open in every later release. Never write the fixtures again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from samples import cli, run_sweep
from second_release import TEXTS
from sweep_copies import editing
from third_release import FIXTURES, scored_table, specs, tied_vectors

import cct

BATCHES = {
    **dict.fromkeys(("scaled/model", "models/scaled", "models/embedder"), TEXTS),
    "certified/model": scored_table()[:6],
    "shortcut/model": tied_vectors()[:6],
}


@pytest.mark.parametrize("name", BATCHES)
def test_each_model_gives_what_it_gave(name):
    expected = json.loads((FIXTURES / "logits.json").read_text())[name]
    outputs = cct.load_model(FIXTURES / name)(BATCHES[name])
    np.testing.assert_allclose(outputs, expected, atol=2e-4)


@pytest.mark.parametrize("name", ["scaled", "embedder", "certified", "shortcut"])
@pytest.mark.slow
def test_each_sweep_opens_whole_and_goes_on(name, tmp_path):
    out, spec = shutil.copytree(FIXTURES / name, tmp_path / "out"), specs(tmp_path)[name]
    if "source" in spec:
        with editing(out / "journal/sweep.json") as manifest:
            manifest["spec"]["source"]["name"] = spec["source"]
    before = cct.load_results(out)
    assert before.summary == json.loads((out / "summary.json").read_text())
    assert cli("report", out).exit_code == 0
    assert run_sweep(spec, out).summary == before.summary
    after = run_sweep(spec, out, trials=3).trials
    pd.testing.assert_frame_equal(after[before.trials.columns][: len(before.trials)], before.trials)
    assert "failed" not in set(after["status"])


@pytest.mark.slow
def test_a_scan_has_the_keys_that_it_had_and_its_fix_can_be_run(tmp_path):
    spec, stored = specs(tmp_path)["scaled"], FIXTURES / "scan"
    before = json.loads((stored / "scan.json").read_text())
    now = cct.scan(spec["source"], tmp_path / "reviews.csv", only=["letter_case"]).summary
    assert before.keys() <= now.keys()
    assert before["findings"][0].keys() <= now["findings"][0].keys()
    fix = (stored / "fix.yaml").read_text().replace("/tmp/fixtures", str(tmp_path))
    (tmp_path / "fix.yaml").write_text(fix)
    (tmp_path / "lands.txt").write_text("\n".join(spec["concepts"]["country"]["words"]))
    assert cli("sweep", tmp_path / "fix.yaml", "--dry-run").exit_code == 0
