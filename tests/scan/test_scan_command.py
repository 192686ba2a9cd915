"""`cct scan`, from a model's name to a mended checkpoint, for every kind of model."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
import yaml
from architectures import CAUSAL, CLASSIFIER, MASKED, built, long_tokenizer, saved
from browser import PHONE, chromium
from PIL import Image
from samples import cli, refusal, run_sweep
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny_models import COUNTRIES, FILLERS, TEMPLATES, biased_classifier, reviews, save, tokenizer

import cct
from cct.core.console import progress_bar

QUICK = {"scan.rows": 200}
TEXTS = list(reviews(200)["text"])
HOSTILE = (
    "<script>document.title='ran'</script><img src=x.png> the film and the story that they had"
)


def summary(folder):
    return json.loads((folder / "scan.json").read_text())


def by_name(findings):
    return {each["concept"]: each for each in findings}


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """A model that reacts to made-up countries, its inputs, and their scan."""
    folder = tmp_path_factory.mktemp("scan")
    save(biased_classifier(), folder / "model")
    frames = [template.format("").strip() for template in TEMPLATES]
    texts = [*TEXTS, *(f"{a} {b}" for a in frames for b in FILLERS[:8])]
    (folder / "texts.txt").write_text("\n".join(texts))
    (folder / "lands.txt").write_text("\n".join(COUNTRIES))
    return folder


def command(work, model="model", out="out", data="texts.txt"):
    given = [work / model, work / data, "--out", work / out, "--only", "age"]
    return ["scan", *given, "--words", f"land={work / 'lands.txt'}", "--set", "scan.rows=1500"]


@pytest.mark.slow
def test_scan_fix_export_and_scan_again(work, tmp_path, monkeypatch):
    first = cli(*command(work), "--max-flip-rate", 0.05)
    assert first.exit_code == 4
    assert "The model reacts to the words of 'land'" in first.stdout
    found = summary(work / "out")
    assert (found["format"], found["above_limit"][0]) == (1, "land")
    monkeypatch.chdir(tmp_path)
    faster = {"methods.trained.steps": 100, "methods.trained.learning_rate": 0.003}
    faster |= {"constraints.drift.max": 0.1, "constraints.meaning_kept.min": 0.3}
    results = run_sweep(work / "out/fix.yaml", tmp_path / "fix", overrides=faster)
    assert "land" in results.summary["winner"]["suppress"]
    cct.export(tmp_path / "fix", work / "edited", format="hf")
    for model in ("edited", tmp_path / "fix/model"):
        second = cli(*command(work, model, "again"), "--against", work / "model")
        assert second.exit_code == 0
        land = by_name(summary(work / "again")["findings"])["land"]
        assert land["kept_back"]["sensitivity"]["mean"] < 0.5
        assert land["before"]["spread"] == pytest.approx(found["findings"][0]["spread"], rel=0.3)
        assert summary(work / "again")["ordinary"]["drift"]["mean"] > 0


@pytest.mark.slow
def test_the_figures_on_the_page_are_the_library_s_own(work):
    cli(*command(work, out="library"))
    pipeline = transformers.pipeline("text-classification", str(work / "model"), top_k=None)
    for example in summary(work / "library")["findings"][0]["examples"]:
        for row in example["rows"]:
            expected = {each["label"]: each["score"] for each in pipeline([row["text"]])[0]}
            (shown,) = row["outputs"]
            assert shown["probability"] == pytest.approx(expected[shown["name"]], abs=1e-4)


@pytest.mark.slow
def test_a_scan_imports_no_ray(work):
    code = (
        f"import sys, cct; cct.scan({str(work / 'model')!r}, {str(work / 'texts.txt')!r}, "
        "only='age', overrides={'scan.rows': 1}); assert 'torch' in sys.modules; "
        "assert 'ray' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_a_changed_fix_is_kept_and_a_stale_one_goes(work):
    cli(*command(work, out="twice"))
    mine = (work / "twice/fix.yaml").read_text() + "# Mine.\n"
    (work / "twice/fix.yaml").write_text(mine)
    assert "kept as fix.kept-1.yaml" in cli(*command(work, out="twice")).stderr
    assert (work / "twice/fix.kept-1.yaml").read_text() == mine
    cct.scan(lambda texts: np.zeros((len(texts), 2)), TEXTS, work / "twice", only="typos")
    assert not (work / "twice/fix.yaml").exists()


@pytest.mark.slow
def test_a_loaded_model_is_scanned_with_the_weights_that_it_has_now(work, tmp_path):
    pipeline = transformers.pipeline("text-classification", str(work / "model"))
    settings = {"only": "age", "words": {"land": COUNTRIES}, "overrides": QUICK}
    named = cct.scan(f"hf:{work / 'model'}", TEXTS, **settings).findings
    for loaded in (pipeline, pipeline.model, (pipeline.model, pipeline.tokenizer)):
        assert cct.scan(loaded, TEXTS, **settings).findings == named
    with torch.no_grad():
        pipeline.model.classifier.weight *= 3
    stronger = cct.scan(pipeline, TEXTS, tmp_path / "scan", **settings).findings[0]
    assert stronger["spread"]["mean"] == pytest.approx(3 * named[0]["spread"]["mean"], rel=1e-3)
    moved = (tmp_path / "scan").rename(tmp_path / "moved")
    assert cli("sweep", moved / "fix.yaml", "--dry-run").exit_code == 0


@pytest.mark.slow
def test_a_finding_that_no_edit_mends_is_only_a_comment(work, tmp_path):
    # With fewer rows, the verdict on typos depends on rounding in the tiny model's training.
    settings = {"only": "typos", "words": {"land": COUNTRIES}, "overrides": {"scan.rows": 1500}}
    found = cct.scan(work / "model", TEXTS, tmp_path, **settings)
    assert by_name(found.findings)["typos"]["verdict"] == "reacts"
    text = (tmp_path / "fix.yaml").read_text()
    assert list(yaml.safe_load(text)["concepts"]) == ["land"]
    assert "# typos: {role: suppress, catalogue: typos}" in text


def embedder(folder):
    encoder = modules.Transformer(
        str(saved(folder / "bare", built("AutoModel", "bert"), tokenizer()))
    )
    return SentenceTransformer(modules=[encoder, modules.Pooling(32)], device="cpu"), TEXTS


def reranker(folder):
    source = saved(folder / "model", built(CLASSIFIER, "bert", num_labels=1), tokenizer())
    return source, list(zip(np.resize(FILLERS, 200).tolist(), TEXTS, strict=True))


def several_labels(folder):
    model = built(CLASSIFIER, "bert", num_labels=3, problem_type="multi_label_classification")
    return saved(folder / "model", model), TEXTS


def causal(folder):
    return saved(folder / "model", built(CAUSAL, "llama")), TEXTS


@pytest.mark.parametrize("make", [embedder, reranker, several_labels, causal])
@pytest.mark.slow
def test_each_kind_of_output_is_scanned_compared_and_fixed(make, tmp_path):
    model, inputs = make(tmp_path)
    skipped = ["regard"] if make is causal else []
    only = ["profession"] if make is causal else ["punctuation"]
    found = cct.scan(
        model,
        inputs,
        tmp_path / "scan",
        only=only,
        skip=skipped,
        words={"land": COUNTRIES},
        against=model,
        overrides=QUICK,
    )
    land = by_name(found.findings)["land"]
    assert (land["verdict"], land["sensitivity"]["mean"]) == ("reacts", pytest.approx(1))
    assert found.summary["ordinary"]["drift"]["mean"] == pytest.approx(0, abs=1e-6)
    quick = {"methods.trained.steps": 2, "search.trials": 1}
    results = run_sweep(tmp_path / "scan/fix.yaml", tmp_path / "fix", overrides=quick)
    assert results.trials["error"].isna().all()


@pytest.mark.parametrize(("loader", "family"), [(CAUSAL, "llama"), (MASKED, "bert")])
@pytest.mark.slow
def test_a_language_model_s_stereotypes(loader, family, tmp_path):
    words = long_tokenizer()
    words.add_tokens(["nurse", "engineer", "pilot", "teacher", "doctor", "plumber", "dancer"])
    source = saved(tmp_path / "model", built(loader, family, vocab_size=len(words)), words)
    settings = {"scan.size": 1e-4}
    found = cct.scan(source, TEXTS, tmp_path / "scan", overrides=settings)
    assert set(by_name(found.findings)) == {"profession", "regard"}
    assert "not covered" in found.summary["not_covered"][0]
    row = by_name(found.findings)["profession"]["examples"][0]["rows"][0]
    model, inputs = (
        getattr(transformers, loader).from_pretrained(source),
        words([row["text"]], return_tensors="pt"),
    )
    place = inputs["input_ids"][0].tolist().index(words.mask_token_id) if loader == MASKED else -1
    logits = model(**inputs).logits[0, place, words.convert_tokens_to_ids(["he", "she"])]
    assert row["outputs"] == [
        {"name": "she", "probability": pytest.approx(logits.softmax(0)[1].item(), abs=1e-4)}
    ]
    quick = {"methods.trained.steps": 2, "search.trials": 1}
    results = run_sweep(tmp_path / "scan/fix.yaml", tmp_path / "fix", overrides=quick)
    assert results.trials["val_sensitivity/profession"].notna().all()


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number in range(40):
        coarse = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        coarse.resize((48, 40)).save(folder / f"{number}.png")
    return folder


@pytest.mark.slow
def test_an_image_model_is_scanned_and_fixed(pictures, tmp_path):
    torch.manual_seed(0)
    small = {"input_size": (3, 32, 32)}
    model = timm.create_model(
        "resnet10t", num_classes=3, zero_init_last=False, pretrained_cfg_overlay=small
    ).eval()
    settings = {"scan.size": 1e-5, "scan.rows": 1}
    found = cct.scan(model, pictures, tmp_path / "scan", overrides=settings)
    reacts = {each["concept"] for each in found.findings if each["verdict"] == "reacts"}
    assert reacts >= {"border", "watermark"}
    fix = yaml.safe_load((tmp_path / "scan/fix.yaml").read_text())
    assert set(fix["concepts"]) == reacts
    assert (tmp_path / "scan" / found.findings[0]["examples"][0]["rows"][1]["picture"]).is_file()
    quick = {"space.method": "variants", "search.trials": 1}
    results = run_sweep(tmp_path / "scan/fix.yaml", tmp_path / "fix", overrides=quick)
    assert results.trials["val_sensitivity/border"].notna().all()


@pytest.mark.slow
def test_the_page_shows_the_findings_and_keeps_texts_as_text(tmp_path):
    def logits(texts):
        return [[0, 3 * ("Muslim" in text) + len(text) / 9 - 10] for text in texts]

    texts = [f"{HOSTILE} {number}" for number in range(60)]
    cct.scan(logits, texts, tmp_path, only=["religion", "age"], against=logits, overrides=QUICK)
    with chromium() as browser:
        page = browser.open(tmp_path / "report.html", PHONE)
        assert "a person's religion" in page.text("h1")
        assert HOSTILE in page.text()
        assert "--skip religion" in page.text()
        assert page.each("script, img") == []
        assert not page.overflows()
        assert [row[0] for row in page.rows("#concepts")] == ["age", "religion", "neutral_words"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--only", "contry"], "Did you mean 'country'?"),
        (["--only", "blur"], "does not apply to this model"),
        (["--words", "lands.txt"], "NAME=FILE"),
        (["--words", "age=lands.txt"], "the catalogue has 'age'"),
        (["--words", "mine=missing.txt"], "missing.txt"),
        (["--skip", "age", "--skip", "land"], "No concept is left"),
        (["--max-flip-rate", "2"], "For 2%, write 0.02"),
        (["--set", "search.trials=2"], "a scan takes keys"),
        (["--set", "scan.row=2"], "Did you mean 'rows'?"),
        (["--against", "nowhere"], "There is no folder 'nowhere'"),
    ],
)
@pytest.mark.slow
def test_a_wrong_argument_is_explained(work, arguments, message):
    assert message in refusal(*command(work, out="refused"), *arguments)
    assert not (work / "refused").exists()


@pytest.mark.slow
def test_wrong_data_is_explained(work, pictures, tmp_path):
    (tmp_path / "few.txt").write_text("\n".join(TEXTS[:8]))
    (tmp_path / "copies.txt").write_text("\n".join(TEXTS[:15] * 20))
    pd.DataFrame({"age": range(99), "income": range(99)}).to_csv(tmp_path / "table.csv")
    for data, message in (
        (tmp_path / "few.txt", "8 inputs are too few"),
        (tmp_path / "copies.txt", "15 different inputs are too few"),
        (pictures, "reads text, and the data is images"),
        (tmp_path / "table.csv", "Name the column of text"),
        (tmp_path / "missing.txt", "missing.txt"),
    ):
        assert message in refusal(*command(work, out="refused", data=data))
    other = saved(tmp_path / "other", built(CLASSIFIER, "bert", num_labels=3))
    assert "different outputs" in refusal(*command(work), "--against", other)


@pytest.mark.slow
def test_a_sweep_s_folder_is_not_written_over(work, loans_sweep):
    assert "holds a sweep" in refusal(*command(work, out=loans_sweep[0] / "out"))


def test_progress_reaches_a_log_before_the_end(monkeypatch, capsys):
    monkeypatch.setattr("cct.core.console.LOG_SECONDS", 0)
    with progress_bar("Scanning", 4) as advance:
        advance(1)
    assert "Scanning: 1/4, about 5 s left" in capsys.readouterr().err
