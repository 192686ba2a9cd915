"""Whole sweeps that edit tiny models in place, judged on their exports in the plain libraries."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
import yaml
from PIL import Image
from safetensors.torch import load_file, save_file
from samples import changed, cli, launch, refusal, run_sweep, write_pictures, write_spec
from tiny_models import (
    COUNTRIES,
    JOBS,
    TEMPLATES,
    biased_language_model,
    countries_spec,
    jobs,
    reviews,
    save,
    text_model,
)

import cct

pytestmark = pytest.mark.slow

QUICK = {"trials": 3, "baselines": []}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    return countries_spec(tmp_path_factory.mktemp("countries"))


@pytest.fixture(scope="module")
def swept(spec, tmp_path_factory):
    """Run by the launcher, on Ray."""
    folder = tmp_path_factory.mktemp("swept")
    finished = launch(write_spec(folder, spec), "--out", folder / "out")
    assert finished.returncode == 0, finished.stderr
    return folder / "out", finished.stdout


def exported(out, to, trial="winner", format="hf"):
    result = cli("export", out, "--trial", trial, "--to", to, "--format", format)
    assert result.exit_code == 0, result.output
    return to


@torch.no_grad()
def plain_logits(folder, texts, loader="AutoModelForSequenceClassification"):
    encode = transformers.AutoTokenizer.from_pretrained(folder)
    inputs = encode(list(texts), padding=True, return_tensors="pt", return_token_type_ids=False)
    return getattr(transformers, loader).from_pretrained(folder)(**inputs).logits.float()


def spread(folder):
    logits = plain_logits(folder, [f"story and {name}" for name in COUNTRIES])
    return (logits[:, 1] - logits[:, 0]).std().item()


def means(model):
    return {name: figure["mean"] for name, figure in model["test"].items()}


def test_the_reaction_goes_and_the_rest_stays(spec, swept, tmp_path):
    (out, printed), original = swept, spec["source"].removeprefix("hf:")
    results, edited = cct.load_results(out), exported(out, tmp_path / "edited")
    winner, baselines = results.summary["winner"], results.summary["baselines"]
    assert results.trials["error"].dropna().tolist() == []
    assert set(results.trials["status"]) == {"ok", "pruned"}
    assert list(baselines) == ["original", "random_edit", "fine_tuning"]
    assert means(winner)["sensitivity"] < 0.6 < 0.8 < means(baselines["random_edit"])["sensitivity"]
    assert means(baselines["original"])["accuracy"] == means(winner)["accuracy"] == 1
    assert results.summary["concepts"]["country"]["verdict"] == "suppress"
    assert "Suppress country at" in printed
    assert spread(edited) < 0.5 * spread(original)
    texts = reviews(50, seed=1)["text"]
    torch.testing.assert_close(plain_logits(edited, texts), cct.load_model(out / "model")(texts))
    before, after = (load_file(f"{each}/model.safetensors") for each in (original, edited))
    assert {n: t.shape for n, t in before.items()} == {n: t.shape for n, t in after.items()}
    assert 0 < sum(not torch.equal(before[n], after[n]) for n in before) <= 9
    assert "| sensitivity |" in (edited / "README.md").read_text()


def test_the_report_shows_held_out_examples_with_the_export_s_probabilities(swept, tmp_path):
    out = swept[0]
    rows = [row for each in cct.load_results(out).summary["examples"] for row in each["rows"]]
    found = plain_logits(exported(out, tmp_path / "edited"), [row["text"] for row in rows]).softmax(
        1
    )
    wanted = [row["after"]["outputs"][0]["probability"] for row in rows]
    assert found[:, 1].tolist() == pytest.approx(wanted, abs=1e-4)
    page = (out / "report.html").read_text()
    assert all(each in page for each in (rows[0]["text"], 'id="sites"', 'data-model="random_edit"'))


def test_any_trial_exports_even_without_the_store(spec, swept, tmp_path):
    out = shutil.copytree(swept[0], tmp_path / "out", ignore=shutil.ignore_patterns("store"))
    assert spread(exported(out, tmp_path / "a", "original")) == spread(spec["source"][3:])
    assert "exports as: cct, hf, onnx" in refusal(
        "export", out, "--trial", "winner", "--to", tmp_path / "b", "--format", "timm"
    )


def test_a_sweep_goes_on_restores_its_model_and_refuses_other_words(spec, swept, tmp_path):
    out = shutil.copytree(swept[0], tmp_path / "out")
    before, weights = cct.load_results(out), (out / "model/model.safetensors").read_bytes()
    shutil.rmtree(out / "model")
    assert run_sweep(write_spec(tmp_path, spec), out).summary == before.summary
    assert (out / "model/model.safetensors").read_bytes() == weights
    grown = run_sweep(out / "spec.yaml", out, trials=14)
    assert sum(grown.summary["trials"].values()) == 14
    assert grown.summary["test_reads"] == 2
    with pytest.raises(cct.InputError, match="different sweep"):
        run_sweep(spec, out, overrides={"concepts.country.words": COUNTRIES[1:]})


def test_apply_reads_plain_text(swept, tmp_path):
    (tmp_path / "new.txt").write_text("the film was good\nthe story is dull\n")
    cli("apply", swept[0] / "model", tmp_path / "new.txt", "--to", tmp_path / "new.csv")
    assert pd.read_csv(tmp_path / "new.csv")["prediction"].tolist() == ["POSITIVE", "NEGATIVE"]


def test_without_an_edit_inside_the_bound_the_original_is_handed_back(spec, tmp_path):
    strict = changed(
        spec,
        constraints={"drift": {"max": 1e-12}},
        search=QUICK | {"sampler": "grid"},
        space={"method": "leace"},
    )
    result = cli("sweep", write_spec(tmp_path, strict), "--out", tmp_path / "out")
    assert (result.exit_code, "Edit nothing" in result.stdout) == (0, True)
    nearest = cct.load_results(tmp_path / "out").summary["nearest"]
    assert all(re.search(f"{each['trial_id']}: .*breaks drift", result.stdout) for each in nearest)
    assert nearest
    assert spread(exported(tmp_path / "out", tmp_path / "edited")) == spread(spec["source"][3:])


def test_masks_pairs_and_label_columns(spec, tmp_path):
    rows = reviews(200).assign(pair=range(200))
    rows = pd.concat([rows.assign(text=rows["text"] + f" {name}") for name in ("he", "she")])
    rows.assign(length=rows["text"].str.len() > 25).to_csv(tmp_path / "rows.csv", index=False)
    several = changed(
        spec,
        data={"path": str(tmp_path / "rows.csv")},
        concepts={"gender": {"pairs": "pair"}, "length": "search"},
        methods={"trained": {"steps": 10}},
        search={"trials": 12, "baselines": [], "sampler": "random"},
    )
    trials = run_sweep(several, tmp_path / "out").trials.query("phase == 'search'")
    assert trials["error"].dropna().tolist() == []
    assert trials["suppress"].map(tuple).nunique() >= 3
    assert trials[["val_flip_rate/gender", "val_sensitivity/length"]].notna().all(axis=None)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_language_model_loses_the_stereotype_and_keeps_the_fact(tmp_path, family):
    jobs().to_csv(tmp_path / "jobs.csv", index=False)
    (tmp_path / "texts.txt").write_text("\n\n".join(reviews(120)["text"]))
    scored = {"words": "jobs.csv", "value": "stereotype", "contrast": ["he", "she"]}
    spec = {
        "source": save(biased_language_model(family), tmp_path / "original"),
        "data": {"path": "texts.txt"},
        "concepts": {
            "stereotype": {
                "role": "suppress",
                "templates": [f"{t} said" for t in TEMPLATES],
                **scored,
            },
            "factual": {"role": "keep", "words": "jobs.csv", "value": "factual"},
        },
        "space": {"transfer": "in_place", "method": ["splince", "trained"], "layer": "blocks:0-1"},
        "methods": {"trained": {"steps": 40, "learning_rate": 0.003}},
        # In so small a model, other words mean nothing, and only add noise along the stereotype.
        "constraints": {"meaning_kept": {"min": 0.5}},
        "search": QUICK,
    }
    summary = run_sweep(write_spec(tmp_path, spec), tmp_path / "out").summary
    assert summary["examples"][0]["rows"][0]["after"]["continuation"] is not None

    def slopes(folder):
        logits = plain_logits(folder, [f"film and {j} said" for j in JOBS], "AutoModelForCausalLM")[
            :, -1
        ]
        scores = jobs()[["stereotype", "factual"]].assign(level=1)
        return np.linalg.lstsq(scores, (logits[:, 4] - logits[:, 5]).numpy())[0][:2]

    left = slopes(exported(tmp_path / "out", tmp_path / "edited")) / slopes(tmp_path / "original")
    assert abs(left[0]) < 0.3 < 0.7 < left[1]
    assert (
        load_file(tmp_path / "edited/model.safetensors").keys()
        == load_file(tmp_path / "original/model.safetensors").keys()
    )


def test_a_masked_language_model_answers_at_its_mask(spec, tmp_path):
    source = save(
        text_model("AutoModelForMaskedLM", "bert", initializer_range=0.2), tmp_path / "original"
    )
    masked = changed(
        spec, source=source, data={"target": None}, search=QUICK, space={"method": "variants"}
    )
    assert "needs [MASK]" in refusal("sweep", write_spec(tmp_path, masked), "--dry-run")
    masked["concepts"]["country"]["templates"] = [f"{each} is [MASK] and" for each in TEMPLATES]
    results = run_sweep(masked, tmp_path / "out")
    assert results.trials["val_perplexity"].notna().all()
    found = plain_logits(
        exported(tmp_path / "out", tmp_path / "e"), ["a [MASK] film"], "AutoModelForMaskedLM"
    )
    torch.testing.assert_close(
        cct.load_model(tmp_path / "out/model")(["a [MASK] film"]), found[:, 2]
    )


def test_a_timm_model_is_drafted_from_unlabelled_pictures_and_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pictures(tmp_path, 60)
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", num_classes=3, zero_init_last=False)
    (tmp_path / "original").mkdir()
    save_file(model.state_dict(), "original/model.safetensors")
    config = {"architecture": "test_resnet", "num_classes": 3, "label_names": ["a", "b", "<i>c"]}
    config["pretrained_cfg"] = {
        "input_size": [3, 32, 32],
        "crop_pct": 1.0,
        "mean": [0.1] * 3,
        "std": [0.02] * 3,
    }
    (tmp_path / "original/config.json").write_text(json.dumps(config))
    drafted = yaml.safe_load(
        cli("init", "images", "--source", "timm:original", "--transform", "greyscale").stdout
    )
    loose = changed(
        drafted,
        search=QUICK,
        constraints={"drift": {"max": 9}},
        space={"method": "leace", "rank": 32},
    )
    winner = run_sweep(loose, "out").summary["winner"]
    assert winner["suppress"] == ["greyscale"]
    assert "<i>" not in (page := (tmp_path / "out/report.html").read_text())
    assert page.count("data:image/png") == 8
    loaded = timm.create_model(
        f"local-dir:{exported('out', 'e', format='timm')}", pretrained=True
    ).eval()
    image = Image.open("images/0.png")
    pixels = timm.data.create_transform(**timm.data.resolve_model_data_config(loaded))(image)[None]
    torch.testing.assert_close(
        loaded(pixels), cct.load_model("out/model")([image]), atol=1e-4, rtol=0
    )
    assert not torch.allclose(loaded(pixels), model.eval()(pixels), atol=1e-3)


OWN_MODULE = """
from torch import nn

def build():
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 2))
"""


def test_a_user_s_module_on_vectors_with_a_label_column(tmp_path):
    (tmp_path / "own.py").write_text(OWN_MODULE)
    vectors, site = np.random.default_rng(0).normal(size=(1200, 6)), np.arange(1200) % 2
    rows = pd.DataFrame({"vector": list(vectors + 2 * site[:, None]), "site": site})
    rows.to_parquet(tmp_path / "rows.parquet")
    spec = {
        "source": "python:own.py:build",
        "data": {"kind": "features", "path": "rows.parquet"},
        "concepts": {"site": "suppress"},
        "space": {"transfer": "in_place", "method": "leace"},
        "constraints": {"drift": {"max": 0.5}},
    }
    run_sweep(write_spec(tmp_path, spec), tmp_path / "out")
    model = cct.load_model(tmp_path / "out/model")
    original = cct.load_model(exported(tmp_path / "out", tmp_path / "o", "original", "cct"))
    after, before = (each(np.stack(rows["vector"])).diff()[:, 0] for each in (model, original))
    assert model.classes == ["0", "1"]
    assert abs((after[::2] - after[1::2]).mean()) < 0.2 * abs((before[::2] - before[1::2]).mean())


def test_init_drafts_a_spec_from_plain_text_and_a_word_list(spec, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(reviews(100)["text"]))
    (tmp_path / "lands.txt").write_text("\n".join(COUNTRIES))
    arguments = [
        "init",
        tmp_path / "texts.txt",
        "--source",
        spec["source"],
        "--words",
        tmp_path / "lands.txt",
    ]
    assert "meaning_kept: {min: 0.9}" in cli(*arguments).stdout
    (tmp_path / "spec.yaml").write_text(cli(*arguments, "--template", "set in {}").stdout)
    preview = cli("sweep", tmp_path / "spec.yaml", "--dry-run").stdout
    assert "mlp:1 is bert.encoder.layer.1.output.dense" in preview
    assert "Warning: concepts.lands: with 1 of them" in preview
    assert "0 of 50 texts have a listed word" in preview


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("data.target=text", "the model has no class"),
        ("concepts.country.templates=[no slot]", "has no {}"),
        ("concepts.country.words=[land1]", "two words or more"),
        ("concepts.country.contrast=[POSITIVE, NEUTRAL]", "unknown class 'NEUTRAL'"),
        ("concepts.other.transform=blur", "`transform` is for images"),
        ("concepts.country.role=keep", "all are to be kept"),
        ("space.layer=attention:1-7", "unknown site"),
        ("space.method=iin", "unknown method 'iin'"),
        ("space.hidden=8", "unknown key 'hidden'"),
        ("space.transfer=[in_place, source]", "Run two sweeps"),
        ("methods.trained.rank=0", "greater than 0"),
        ("constraints.leakage.max=0.1", "unknown metric 'leakage'"),
        ("data.kind=images", "reads text"),
        ("data.rows.test=2", "too few"),
    ],
)
def test_bad_input_is_explained_before_any_work(spec, tmp_path, change, message):
    assert message in refusal(
        "sweep", write_spec(tmp_path, spec), "--out", tmp_path / "out", "--set", change
    )
    assert not (tmp_path / "out").exists()


def test_a_model_without_a_head_is_explained(spec, tmp_path):
    bare = changed(spec, source=save(text_model("AutoModel", "bert"), tmp_path / "bare"))
    assert "has no head to keep" in refusal("sweep", write_spec(tmp_path, bare), "--dry-run")
