"""A sweep in place, models that keep their head, and a cut one. Never write the fixtures again."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from samples import ROOT, cli, run_sweep
from sweep_copies import editing
from tiny_models import COUNTRIES, TEMPLATES, plain_pictures, reviews

import cct

FIXTURES = ROOT / "tests/fixtures/format_1/in_place"
TEXTS = ["the film was good", "set in land3", "a dull story"]
BATCHES = {
    "sweep/model": TEXTS,
    "timm": plain_pictures(),
    "torchvision": plain_pictures(),
    "module": np.linspace(-1, 1, 18).reshape(3, 6),
    "cut": TEXTS,
    "chat": TEXTS,
    "sentences": TEXTS,
    "image_encoder": plain_pictures(),
}


def spec_in(folder):
    reviews(100).to_csv(folder / "reviews.csv", index=False)
    return {
        "source": f"hf:{shutil.copytree(FIXTURES / 'original', folder / 'original')}",
        "data": {"path": str(folder / "reviews.csv"), "input": "text", "target": "mood"},
        "concepts": {"country": {"role": "suppress", "words": COUNTRIES, "templates": TEMPLATES}},
        "space": {"transfer": "in_place"},
        "methods": {"trained": {"steps": 60, "rank": 4}},
        "search": {"trials": 3, "baselines": "random_edit"},
    }


@pytest.mark.parametrize("name", BATCHES)
def test_each_model_gives_what_it_gave(name):
    expected = json.loads((FIXTURES / "logits.json").read_text())[name]
    np.testing.assert_allclose(cct.load_model(FIXTURES / name)(BATCHES[name]), expected, atol=2e-4)


@pytest.mark.slow
def test_the_sweep_opens_exports_and_goes_on(tmp_path):
    out = shutil.copytree(FIXTURES / "sweep", tmp_path / "out")
    before = cct.load_results(out)
    assert before.summary == json.loads((out / "summary.json").read_text())
    assert cli("report", out).exit_code == 0
    cct.export(out, tmp_path / "hf", format="hf")
    spec = spec_in(tmp_path)
    with editing(out / "journal/sweep.json") as manifest:
        manifest["spec"]["source"]["name"] = spec["source"]
    after = run_sweep(spec, out, trials=4).trials
    pd.testing.assert_frame_equal(after[before.trials.columns][: len(before.trials)], before.trials)
    assert (after["phase"] == "search").sum() == 4
