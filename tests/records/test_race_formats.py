"""A race that was tuned on a sample, with a conditioned flow. Never write the fixture again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from format_1_data import batch, write_data
from samples import ROOT, run_sweep

import cct

FIXTURE = ROOT / "tests/fixtures/format_1/race"
FLOW = {"conditioned": True, "levels": 1, "depth": 1, "channels": 2, "adversary": "mlp"}


def spec_in(folder):
    write_data(folder)
    return {
        "data": {"kind": "images", "path": f"{folder}/images", "labels": f"{folder}/labels.csv"},
        "concepts": {"branch": {"role": "suppress", "max_leakage": 1}},
        "source": {"name": "identity", "image_size": 8},
        "space": {"method": "cflow", "zb": 1, "prototype": "zero", "weighting": "none"}
        | {"hidden": 0, "epochs": 3, "weight_decay": 0, "learning_rate": [0.01, 0.02, 0.03]},
        "methods": {"cflow": FLOW | {"epochs": 2, "epoch_steps": 5}},
        "objectives": "accuracy",
        "search": {"race": True, "trials": 1, "finalists": 1, "reruns": 2, "baselines": "no_edit"},
    }


@pytest.mark.slow
def test_it_opens_gives_what_it_gave_and_goes_on(tmp_path):
    out = shutil.copytree(FIXTURE / "sweep", tmp_path / "out")
    expected = json.loads((FIXTURE / "logits.json").read_text())
    np.testing.assert_allclose(cct.load_model(out / "model")(batch("images")), expected, atol=2e-3)
    before = cct.load_results(out).trials
    assert set(before["on_sample"]) == {True, False}
    after = run_sweep(spec_in(tmp_path / "data"), out, trials=2).trials
    pd.testing.assert_frame_equal(after[before.columns][: len(before)], before)
    assert len(after) > len(before)
    assert set(after["status"]) == {"ok"}
