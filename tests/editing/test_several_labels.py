"""A multi-label classifier is read, edited and exported with a sigmoid for each label."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
import transformers
from architectures import CLASSIFIER, built, saved
from quick_edits import quick_edit, quick_spec
from samples import cli, refusal, write_spec
from tiny_models import COUNTRIES, TEMPLATES, reviews
from torch.distributions import Bernoulli, kl_divergence

import cct
from cct.outputs import OUTPUTS

LABELS = ["rude", "threat", "spam"]
TEXTS = list(reviews(8, seed=1)["text"])


def test_drift_is_the_sum_of_each_labels_divergence():
    before, after = 4 * torch.randn(2, 20, 5, generator=torch.Generator().manual_seed(0)).double()
    expected = kl_divergence(Bernoulli(logits=before), Bernoulli(logits=after)).sum(1)
    torch.testing.assert_close(OUTPUTS["labels"].divergence(before, after), expected)
    # A softmax cannot see all labels rise together.
    assert OUTPUTS["classes"].divergence(before, before + 3).max() < 1e-9
    assert OUTPUTS["labels"].divergence(before, before + 3).min() > 0.1


def test_a_flip_is_any_label_crossing_a_half():
    logits = torch.randn(100, generator=torch.Generator().manual_seed(0))
    each_crossed = logits * (1 - 2 * torch.eye(100))
    decisions = OUTPUTS["labels"].decide(torch.cat([logits[None], 3 * logits[None], each_crossed]))
    assert decisions[0] == decisions[1]
    assert len(decisions.unique()) == 101


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    config = {"problem_type": "multi_label_classification", "id2label": dict(enumerate(LABELS))}
    source = saved(folder / "source", built(CLASSIFIER, "bert", **config))
    out = quick_edit(folder, source, methods={"trained": {"steps": 40, "learning_rate": 0.003}})
    for format in ("cct", "hf"):
        cct.export(out, folder / format, trial="t00002", format=format)
    return folder


def by_the_library(path, texts):
    answers = transformers.pipeline("text-classification", str(path), top_k=None)(texts)
    scores = [{each["label"]: each["score"] for each in row} for row in answers]
    return pd.DataFrame(scores)[LABELS].to_numpy()


@pytest.mark.slow
def test_the_export_reacts_less_in_its_own_library(folder):
    def spread(name):
        texts = [TEMPLATES[0].format(country) for country in COUNTRIES]
        return np.linalg.norm(torch.tensor(by_the_library(folder / name, texts)).logit().std(0))

    assert spread("hf") < 0.8 * spread("source")
    row = cct.load_results(folder / "out").summary["examples"][0]["rows"][0]
    shown = [each["probability"] for each in row["before"]["outputs"]]
    assert shown == pytest.approx(by_the_library(folder / "source", [row["text"]])[0], abs=1e-4)


@pytest.mark.slow
def test_predictions_list_the_labels_above_a_half(folder, tmp_path):
    expected = by_the_library(folder / "hf", TEXTS)
    listed = [np.array(LABELS)[row > 0.5].tolist() for row in expected]
    assert any(len(each) != 1 for each in listed)
    model = cct.load_model(folder / "cct")
    np.testing.assert_allclose(model.predict_proba(TEXTS), expected, atol=1e-4)
    assert model.predict(TEXTS) == listed

    (tmp_path / "new.txt").write_text("\n".join(TEXTS))
    cli("apply", folder / "cct", tmp_path / "new.txt", "--to", tmp_path / "out.parquet")
    applied = pd.read_parquet(tmp_path / "out.parquet")
    assert applied["prediction"].tolist() == ["|".join(each) for each in listed]
    np.testing.assert_allclose(applied.filter(like="probability/"), expected, atol=1e-4)


@pytest.mark.slow
def test_onnx_gives_each_label_its_own_probability(folder, tmp_path):
    cct.export(folder / "out", tmp_path / "onnx", trial="t00002", format="onnx")
    session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
    tokens = cct.load_model(folder / "cct").preprocess(TEXTS)
    (found,) = session.run(
        None, {each.name: tokens[each.name].numpy() for each in session.get_inputs()}
    )
    np.testing.assert_allclose(found, by_the_library(folder / "hf", TEXTS), atol=1e-4)


@pytest.mark.slow
def test_a_target_is_refused(folder, tmp_path):
    spec = quick_spec(tmp_path, folder / "source", data={"target": "mood"})
    message = refusal("sweep", write_spec(tmp_path, spec), "--dry-run")
    assert "multi-label classifier, so an input has no one class" in message
