"""Words, transforms and pairs define concepts under a new head too."""

import numpy as np
import pandas as pd
import pytest
from samples import refusal, sweep_here, write_pictures, write_spec
from tiny_models import reviews

import cct

pytestmark = pytest.mark.slow

QUICK = {
    "space": {
        "method": "variants",
        "strength": 3000,
        "hidden": 0,
        "head": "mlp",
        "head_rows": "train",
        "weighting": "none",
        "learning_rate": 0.02,
        "weight_decay": 0,
    },
    "search": {"trials": 2, "reruns": 0, "baselines": []},
    "source": "identity",
}


def on_test(summary, name):
    return [
        each["test"][name]["mean"] for each in (summary["baselines"]["no_edit"], summary["winner"])
    ]


def test_swapped_words_stop_flipping_the_prediction(tmp_path):
    rows = reviews(900)
    is_telling = np.random.default_rng(1).random(900) < 0.3
    rows["text"] = rows["text"].where(is_telling, "the film") + np.where(
        rows["mood"] == "Positive", " he", " she"
    )
    rows.to_csv(tmp_path / "rows.csv", index=False)
    spec = QUICK | {
        "data": {"kind": "text", "path": "rows.csv", "target": "mood", "input": "text"},
        "concepts": {"gender": {"role": "suppress", "words": [["he", "she"]], "max_leakage": 1}},
        "objectives": ["sensitivity", "accuracy"],
    }
    summary = sweep_here(tmp_path, spec).summary
    assert on_test(summary, "sensitivity") == pytest.approx([1, 0], abs=0.05)
    before, after = on_test(summary, "flip_rate/gender")
    assert after < 0.1 < 0.6 < before
    logits = cct.load_model(tmp_path / "out/model")(["a good film he", "a good film she"])
    assert (logits[0] - logits[1]).abs().max() < 0.05 * logits.diff().abs().max()
    assert 'id="reactions"' in (tmp_path / "out/report.html").read_text()


def test_a_transform(tmp_path):
    write_pictures(tmp_path, 200).to_csv(tmp_path / "rows.csv", index=False)
    spec = QUICK | {
        "data": {"kind": "images", "path": "rows.csv", "target": "shape"},
        "source": {"name": "identity", "image_size": 8},
        "concepts": {"colour": {"role": "suppress", "transform": "greyscale", "max_leakage": 1}},
    }
    summary = sweep_here(tmp_path, spec).summary
    assert on_test(summary, "sensitivity/colour")[1] < 0.5
    assert "leakage/colour" in summary["winner"]["test"]


def test_pairs_in_a_table_stay_in_one_split_and_their_column_is_no_input(tmp_path):
    rng = np.random.default_rng(0)
    first = pd.DataFrame({"skill": rng.normal(size=400), "tone": 0.0, "applicant": range(400)})
    rows = pd.concat([first, first.assign(tone=1.0)])
    rows.assign(hired=rows["skill"] + rows["tone"] > 0.5).to_csv(tmp_path / "rows.csv", index=False)
    spec = QUICK | {
        "data": {"path": "rows.csv", "target": "hired"},
        "concepts": {"voice": {"role": "suppress", "pairs": "applicant", "max_leakage": 1}},
    }
    before, after = on_test(sweep_here(tmp_path, spec).summary, "flip_rate")
    assert after < 0.03 < 0.2 < before
    assert cct.load_model(tmp_path / "out/model").predict([{"skill": 2, "tone": 0}]) == ["True"]
    spec["concepts"]["voice"] = {"words": ["a", "b"]}
    assert "`words` is for text" in refusal("sweep", write_spec(tmp_path, spec), "--dry-run")
