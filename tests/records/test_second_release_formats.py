"""What cct 0.2 stored must open in every later release. Never write the fixtures again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from samples import cli
from scipy.special import expit
from second_release import FIXTURES, LONG_TEXT, MASKED_TEXTS, TEXTS, customers, far_vectors, specs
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
@pytest.mark.slow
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


@pytest.mark.slow
def test_an_edit_in_place_is_fitted_again_to_the_model_that_was_scored(tmp_path):
    out, _ = moved("in_place", tmp_path)
    shutil.rmtree(out / "model")
    cct.export(out, tmp_path / "again", trial="t00002")
    again = cct.load_model(tmp_path / "again")(TEXTS)
    np.testing.assert_allclose(again, LOGITS["in_place t00002"], atol=5e-3)


def test_a_multi_label_model_gives_the_probabilities_of_its_library():
    found = cct.load_model(FIXTURES / "models/multi_label").predict_proba(TEXTS)
    np.testing.assert_allclose(found, expit(LOGITS["models/multi_label"]), atol=1e-4)


@pytest.mark.parametrize("name", ["sweeps/in_place/model", "models/causal"])
def test_a_saved_model_reads_a_long_text_to_its_end(name):
    model = cct.load_model(FIXTURES / name)
    tokens = model.network.preprocessor([LONG_TEXT], return_tensors="pt")
    expected = model.module(**tokens).logits
    expected = expected if expected.ndim == 2 else expected[:, -1]
    assert tokens["input_ids"].shape[1] > 128
    np.testing.assert_allclose(model([LONG_TEXT]), expected, atol=1e-5)


@pytest.mark.slow
def test_fine_tuning_by_the_clock_is_not_exported_as_another_model(tmp_path):
    out, _ = moved("in_place", tmp_path)
    with pytest.raises(cct.InputError, match="trained this fine_tuning for a set time"):
        cct.export(out, tmp_path / "tuned", trial="fine_tuning")


@pytest.mark.slow
def test_an_old_trial_is_checked_on_its_own_rows_before_it_wins_again(tmp_path):
    out, spec = moved("frame", tmp_path)
    (out / "summary.json").unlink()
    assert 0 <= cct.sweep(spec, out).summary["winner"]["own_rows"]["dp_gap"] <= 0.3
