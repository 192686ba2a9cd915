"""What cct 0.2 stored must open in every later release. Never write the fixtures again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from samples import cli
from second_release import FIXTURES, MASKED_TEXTS, TEXTS, customers, far_vectors, specs
from sweep_copies import editing

import cct

LOGITS = json.loads((FIXTURES / "logits.json").read_text())
BATCHES = {
    **dict.fromkeys(("sweeps/in_place/model", "sweeps/embedder/model"), TEXTS),
    **dict.fromkeys(("models/causal", "models/multi_label"), TEXTS),
    "models/masked": MASKED_TEXTS,
    **dict.fromkeys(("sweeps/frame/model", "models/classifier"), customers()[:6]),
    "models/regressor": customers()[:6],
    "models/eraser": far_vectors()[:6],
}


def moved(name, folder):
    """A copy of a stored sweep, and its spec, with the paths that they have in `folder`."""
    out, spec = shutil.copytree(FIXTURES / "sweeps" / name, folder / "out"), specs(folder)[name]
    if "source" in spec:
        with editing(out / "journal/sweep.json") as manifest:
            manifest["spec"]["source"]["name"] = spec["source"]
            manifest["spec"]["data"]["path"] = spec["data"]["path"]
    return out, spec


@pytest.mark.parametrize("name", BATCHES)
def test_each_model_gives_what_it_gave(name):
    outputs = cct.load_model(FIXTURES / name)(BATCHES[name])
    expected = np.array(LOGITS[name])
    np.testing.assert_allclose(outputs[:, : expected.shape[1]], expected, atol=2e-4, rtol=1e-6)


@pytest.mark.parametrize("name", ["in_place", "embedder", "frame", "frame_pandas_2"])
def test_each_sweep_opens_whole_and_goes_on(name, tmp_path):
    out, spec = moved(name, tmp_path)
    before = cct.load_results(out)
    assert before.summary == json.loads((out / "summary.json").read_text())
    assert cli("report", out).exit_code == 0
    assert cct.sweep(spec, out).summary == before.summary
    after = cct.sweep(spec, out, trials=3).trials
    pd.testing.assert_frame_equal(after[before.trials.columns][: len(before.trials)], before.trials)
    assert len(after) > len(before.trials)
    assert set(after["status"]) == {"ok"}


def test_an_edit_in_place_is_fitted_again_to_the_model_that_was_scored(tmp_path):
    out, _ = moved("in_place", tmp_path)
    shutil.rmtree(out / "model")
    cct.export(out, tmp_path / "again", trial="t00002")
    again = cct.load_model(tmp_path / "again")(TEXTS)
    np.testing.assert_allclose(again, LOGITS["in_place t00002"], atol=5e-3)
