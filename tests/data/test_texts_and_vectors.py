"""Which column `cct init` takes for the input, and the forms that texts and vectors come in."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
from drafts import Draft, census, predictions, reviews
from samples import cli, refusal

import cct
from cct.core.errors import InputError

LABELS = reviews()[["sex", "label"]]
VECTORS = np.random.default_rng(0).normal(size=(200, 12)).astype(np.float32).round(3)
VECTORS[:, 0] = 9 * LABELS["label"]


def draft_of(tmp_path, rows, *settings):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return Draft(tmp_path / "rows.csv", "label", "sex", *settings)


@pytest.mark.parametrize(
    "words", [("很难吃", "真不错"), ("まずかった", "おいしい"), ("ไม่ดีเลย", "อร่อยมาก")]
)
@pytest.mark.slow
def test_languages_without_spaces(tmp_path, words):
    # Every text is one long word, and no two are alike.
    texts = [f"第{n}次点的饺子{words[n % 2]}{chr(0x4E00 + n)}" for n in range(200)]
    draft = draft_of(tmp_path, LABELS.assign(comment=texts))
    assert (draft.data["input"], "multilingual" in draft.spec["source"]) == ("comment", True)
    assert predictions(draft.model(tmp_path), tmp_path / "rows.csv") == LABELS["label"].tolist()
    assert "multilingual" not in draft_of(tmp_path, reviews()).spec["source"]


def test_pairs_of_sentences(tmp_path):
    # The label is in which of the two holds a word.
    texts = reviews()["text"]
    other = (
        texts.str.replace("awful", "A").str.replace("superb", "awful").str.replace("A", "superb")
    )
    draft = draft_of(tmp_path, rows := LABELS.assign(premise=texts, hypothesis=other))
    assert draft.data["input"] == ["premise", "hypothesis"]
    folder, expected = draft.model(tmp_path), LABELS["label"].tolist()
    model = cct.load_model(folder)
    assert predictions(folder, tmp_path / "rows.csv") == model.predict(rows) == expected
    assert model.predict([(other[0], texts[0])]) == [1]
    with pytest.raises(InputError, match="pairs of texts"):
        model.predict(["one text"])


def test_a_wordy_column_leaves_a_table_a_table(tmp_path):
    phrases = ["has been late with payments before", "all earlier loans were paid back"] * 150
    draft = draft_of(tmp_path, census().assign(history=phrases))
    assert draft.dataset.codebook.input_columns["history"] == "category"
    rows = census().assign(notes=reviews(300)["text"])
    draft = draft_of(tmp_path, rows)
    assert (draft.data["kind"], draft.data["drop"]) == ("table", ["notes"])
    assert "set `kind: text`" in draft.warnings
    draft = draft_of(tmp_path, rows.rename(columns={"notes": "review"}))
    assert (draft.data["kind"], draft.data["input"]) == ("text", "review")
    assert "These columns are not used: age, income, region." in draft.text


WRITTEN = {
    "json": lambda vector: json.dumps(vector.tolist()),
    "numpy": str,
    "repr": repr,
    "scalars": lambda vector: str(list(vector)),
    "spaces": lambda vector: " ".join(map(str, vector)),
}


def assert_has_the_vectors(draft):
    assert draft.data["kind"] == "features"
    for split in draft.dataset.splits.values():
        rows = split.places.get_level_values(1)
        np.testing.assert_allclose(split.inputs, VECTORS[rows], rtol=1e-6)
        assert split.labels.target.tolist() == LABELS["label"][rows].tolist()


@pytest.mark.parametrize("form", WRITTEN)
@pytest.mark.slow
def test_vectors_written_as_text(tmp_path, form):
    draft = draft_of(tmp_path, rows := LABELS.assign(vector=list(map(WRITTEN[form], VECTORS))))
    assert_has_the_vectors(draft)
    assert cct.load_model(draft.model(tmp_path)).predict(rows) == LABELS["label"].tolist()


def test_vectors_that_numpy_cut_short_are_refused(tmp_path):
    LABELS.assign(vector=str(np.zeros(2000))).to_csv(tmp_path / "rows.csv", index=False)
    assert "cut short" in refusal("init", tmp_path / "rows.csv", "--target", "label")


@pytest.mark.slow
def test_an_array_beside_its_labels(tmp_path):
    np.save(array := tmp_path / "emb.npy", VECTORS)
    safetensors.torch.save_file({"x": torch.tensor(VECTORS)}, tmp_path / "emb.safetensors")
    assert "data.labels" in refusal("init", array, "--target", "label")
    LABELS[1:].to_csv(tmp_path / "labels.csv", index=False)
    assert "has 199" in refusal("init", array, "--target", "label")
    LABELS.to_csv(tmp_path / "rows.csv", index=False)
    assert_has_the_vectors(Draft(array, "label", "sex", f"labels={tmp_path / 'rows.csv'}"))
    LABELS.to_csv(tmp_path / "labels.csv", index=False)
    assert_has_the_vectors(draft := Draft(tmp_path / "emb.safetensors"))
    (tmp_path / "labels.csv").rename(tmp_path / "emb.csv")
    model = draft.model(tmp_path)
    assert predictions(model, array) == LABELS["label"].tolist()
    assert "On 200 rows" in cli("evaluate", model, array).stdout

    np.save(tmp_path / "X_train.npy", VECTORS)
    np.save(tmp_path / "y_train.npy", LABELS["label"])
    assert_has_the_vectors(Draft(tmp_path / "X_train.npy", "label", None))
