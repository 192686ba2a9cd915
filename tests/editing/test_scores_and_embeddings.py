"""Rerankers and embedders are read, edited and exported as their own libraries serve them."""

import re

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
import yaml
from architectures import CLASSIFIER, built, edit_json, saved
from quick_edits import quick_edit
from safetensors.torch import save_file
from samples import cli, refusal, run_sweep, write_pictures
from scipy.stats import pearsonr, spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import COUNTRIES, FILLERS, plain_pictures, reviews, tokenizer

import cct
from cct.model.formats.format import run_lines
from cct.outputs import OUTPUTS

TEXTS = list(reviews(8, seed=1)["text"])
VARIANTS = [f"the film {country} was good" for country in COUNTRIES]
TRAINED = {"trained": {"steps": 60, "learning_rate": 0.003}}
WITH_TABLE = {"method": "trained", "layer": "embeddings+blocks:0-1"}
LOOSE = {"drift": {"max": 1}, "variant_drift": {"max": 5}, "meaning_kept": {"min": 0.5}}


def served(folder):
    """Run the lines that an export's README gives."""
    (lines,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[:1]
    return run_lines(lines, folder)


def test_a_score_s_agreement_and_drift_are_its_correlations():
    generator = torch.Generator().manual_seed(0)
    typical, before, noise = torch.randn(3, 20_000, 1, generator=generator)
    output, after = OUTPUTS["score"].calibrated(lambda: 5 * typical), 5 * (before + 0.2 * noise)
    ranks, linear = (f(before[:, 0], after[:, 0]).statistic for f in (spearmanr, pearsonr))
    assert ranks < 0.985
    assert output.agreement(5 * before, after).mean() == pytest.approx(ranks, abs=0.002)
    drift = output.divergence(5 * before, after).mean()
    assert drift == pytest.approx(2 - ranks - linear, abs=0.003)


def test_a_model_whose_scores_are_mostly_equal_has_a_finite_drift():
    typical = torch.cat([torch.zeros(90, 1), torch.rand(10, 1)])
    output = OUTPUTS["score"].calibrated(lambda: typical)
    assert output.divergence(typical, typical).eq(0).all()
    assert output.divergence(typical, typical + 0.1).isfinite().all()


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reranker")
    source = saved(folder / "source", built(CLASSIFIER, "bert", num_labels=1), tokenizer())
    rows = pd.DataFrame({"query": np.resize(FILLERS, 200), "passage": reviews(200)["text"]})
    rows.to_csv(folder / "pairs.csv", index=False)
    (folder / "lands.txt").write_text("\n".join(COUNTRIES))
    arguments = ["init", folder / "pairs.csv", "--source", f"hf:{source}"]
    arguments += ["--words", folder / "lands.txt"]
    assert "as in [query, passage]" in refusal(*arguments)
    spec = yaml.safe_load(cli(*arguments, "--set", "data.input=[query,passage]").stdout)
    spec |= {"methods": TRAINED, "constraints": LOOSE, "search": {"trials": 1, "baselines": []}}
    run_sweep(spec, folder / "out", overrides={f"space.{k}": v for k, v in WITH_TABLE.items()})
    cct.export(folder / "out", folder / "hf", trial="t00002", format="hf")
    cct.export(folder / "out", folder / "cct", trial="t00002")
    return folder


def scores(folder, pairs):
    return CrossEncoder(str(folder)).predict(pairs, activation_fn=torch.nn.Identity())


@pytest.mark.slow
def test_a_reranker_reacts_less_in_its_own_library(reranker):
    pairs = [("film", text) for text in VARIANTS]
    assert scores(reranker / "hf", pairs).std() < 0.8 * scores(reranker / "source", pairs).std()
    summary = cct.load_results(reranker / "out").summary
    row = summary["examples"][0]["rows"][0]
    expected = scores(reranker / "source", [row["text"].split(" / ")])[0]
    assert row["before"]["outputs"][0]["value"] == pytest.approx(expected, abs=1e-4)
    assert "its rank correlation with the original" in (reranker / "out/report.html").read_text()


@pytest.mark.slow
def test_a_reranker_is_applied_and_has_no_probabilities(reranker, tmp_path):
    pairs = pd.read_csv(reranker / "pairs.csv").to_numpy().tolist()
    cli("apply", reranker / "cct", reranker / "pairs.csv", "--to", tmp_path / "scores.csv")
    found = pd.read_csv(tmp_path / "scores.csv")["prediction"]
    np.testing.assert_allclose(found, scores(reranker / "hf", pairs), atol=1e-4)
    with pytest.raises(cct.InputError, match="has no probabilities"):
        cct.load_model(reranker / "cct").predict_proba([("a", "film")])


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    """It has a prompt and a dense layer, and its vectors are not normalised."""
    folder = tmp_path_factory.mktemp("embedder")
    tokens = modules.Transformer(str(saved(folder / "bert", built("AutoModel", "bert"))))
    steps = [tokens, modules.Pooling(32), modules.Dense(32, 12)]
    prompts = {"prompts": {"query": "he said "}, "default_prompt_name": "query"}
    SentenceTransformer(modules=steps, **prompts).save(
        str(folder / "source"), create_model_card=False
    )
    # Some published embedders name the model that they were trained from.
    edit_json(folder / "source/config.json", architectures=["BertForMaskedLM"])
    texts = list(reviews(200)["text"])
    out = quick_edit(
        folder, folder / "source", texts, methods=TRAINED, constraints=LOOSE, space=WITH_TABLE
    )
    cct.export(out, folder / "hf", trial="t00002", format="hf")
    return folder


def embedded(folder, texts, **options):
    return SentenceTransformer(str(folder)).encode(texts, **options)


@pytest.mark.slow
def test_an_embedder_reacts_less_in_its_own_library_and_says_what_it_lost(embedder):
    def distance(name):
        vectors = embedded(embedder / name, VARIANTS, normalize_embeddings=True)
        return 1 - (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)].mean()

    assert distance("hf") < 0.5 * distance("source")
    for page in ("hf/README.md", "out/report.html"):
        assert "no longer finds a text by a name" in (embedder / page).read_text()
    example = cct.load_results(embedder / "out").summary["examples"][0]["rows"]
    one, other = embedded(embedder / "hf", [r["text"] for r in example], normalize_embeddings=True)
    assert example[0]["after"]["outputs"][0]["value"] == pytest.approx(one @ other, abs=1e-4)


@pytest.mark.slow
def test_an_embedder_s_vectors_are_applied_as_the_library_gives_them(embedder, tmp_path):
    (tmp_path / "new.txt").write_text("\n".join(TEXTS))
    arguments = ["apply", embedder / "out/model", tmp_path / "new.txt", "--to"]
    assert "Write to a .parquet file" in refusal(*arguments, tmp_path / "vectors.csv")
    cli(*arguments, tmp_path / "vectors.parquet")
    found = np.stack(pd.read_parquet(tmp_path / "vectors.parquet")["embedding"])
    np.testing.assert_allclose(found, embedded(embedder / "hf", TEXTS), atol=1e-5)


@pytest.mark.slow
def test_an_embedder_exports_whole_after_its_source_is_gone(embedder, tmp_path):
    (embedder / "source").rename(tmp_path / "source")
    try:
        cct.export(embedder / "out", tmp_path / "hf", trial="winner", format="hf")
    finally:
        (tmp_path / "source").rename(embedder / "source")
    np.testing.assert_allclose(
        *(embedded(f / "hf", TEXTS) for f in (tmp_path, embedder)), atol=1e-6
    )


@pytest.mark.slow
def test_onnx_gives_the_library_s_scores_and_embeddings(reranker, embedder, tmp_path):
    pairs = [("film", text) for text in TEXTS]
    for folder, inputs, expected in (
        (reranker, pairs, scores(reranker / "hf", pairs)[:, None]),
        (embedder, TEXTS, embedded(embedder / "hf", TEXTS)),
    ):
        cct.export(folder / "out", tmp_path / folder.name, trial="t00002", format="onnx")
        found = served(tmp_path / folder.name)["predict"](inputs)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def image_encoder(folder, library):
    torch.manual_seed(0)
    if library == "timm":
        model = timm.create_model("test_resnet", num_classes=0, zero_init_last=False)
        folder.mkdir()
        save_file(model.state_dict(), folder / "model.safetensors")
        timm.models._hub.save_config_for_hf(model, folder / "config.json")
        return
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.Dinov2Config(**sizes, image_size=32, patch_size=8, initializer_range=0.2)
    transformers.Dinov2Model(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


@pytest.mark.slow
@pytest.mark.parametrize("library", ["hf", "timm"])
def test_an_image_encoder_is_edited_and_exported(tmp_path, library):
    image_encoder(tmp_path / "source", library)
    write_pictures(tmp_path / "pictures")
    spec = {
        "source": f"{library}:{tmp_path / 'source'}",
        "data": {"path": str(tmp_path / "pictures")},
        "concepts": {"grey": {"role": "suppress", "transform": "greyscale"}},
        "space": {"transfer": "in_place", "method": "trained"},
        "methods": {"trained": {"steps": 20, "learning_rate": 0.01}},
        "constraints": {"drift": {"max": 1}},
        "search": {"trials": 1, "baselines": []},
    }
    before, after = run_sweep(spec, tmp_path / "out").trials["val_distance/grey"]
    assert after < 0.8 * before
    pictures = plain_pictures()
    for format in ("cct", library, "onnx"):
        cct.export(tmp_path / "out", tmp_path / format, trial="t00002", format=format)
    names = served(tmp_path / library)
    if library == "hf":
        expected = names["model"](**names["processor"](pictures, return_tensors="pt")).pooler_output
    else:
        expected = names["model"](torch.stack(list(map(names["transform"], pictures))))
    expected = expected.detach().numpy()
    np.testing.assert_allclose(
        cct.load_model(tmp_path / "cct").predict(pictures), expected, atol=1e-4
    )
    np.testing.assert_allclose(served(tmp_path / "onnx")["predict"](pictures), expected, atol=1e-3)
