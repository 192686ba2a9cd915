"""`cct apply`, `evaluate`, `export`, `init` and `store`, and `cct.load_model`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from recipes import HEAD
from samples import QUICK_FLOW, Bench, cli, loans, refusal, write_pictures

import cct
from cct.spec.loader import load_spec
from cct.workflows.new_head.planning.problem import plan_problem


@pytest.fixture
def folder(loans_sweep, tmp_path):
    """A copy, so that everything here also works after a move."""
    return shutil.copytree(loans_sweep[0], tmp_path / "moved")


def applied(model, data, *flags):
    result = cli("apply", model, data, "--to", to := model.parent / "applied.parquet", *flags)
    assert result.exit_code == 0, result.output
    return pd.read_parquet(to)


@pytest.mark.slow
def test_the_model_alone_reproduces_the_scored_trial(folder, tmp_path):
    summary, test = cct.load_results(folder / "out").summary, pd.read_csv(folder / "test.csv")
    model = (folder / "out" / "model").rename(tmp_path / "model")
    shutil.rmtree(folder)
    test.drop(columns="approved").to_csv(tmp_path / "new.csv", index=False)
    found = applied(model, tmp_path / "new.csv", "--features")
    assert list(found) == ["prediction", "probability/no", "probability/yes", "features"]
    assert (found["prediction"] == test["approved"]).mean() == summary["winner"]["test"][
        "accuracy"
    ]["mean"]
    assert ((found["probability/yes"] > 0.5) == (found["prediction"] == "yes")).all()
    loaded = cct.load_model(model)
    assert isinstance(loaded, torch.nn.Module)
    assert loaded.predict(test) == list(found["prediction"])
    np.testing.assert_allclose(loaded.features(test), np.stack(found["features"]), atol=1e-5)


@pytest.mark.slow
def test_one_row_unseen_categories_and_other_conventions(folder):
    model, test = folder / "out" / "model", pd.read_csv(folder / "test.csv")
    expected = applied(model, folder / "test.csv")
    other = test[test.columns[::-1]].rename(columns=str.upper).assign(note="x")[5:6]
    other.to_csv(folder / "one.csv", index=False, sep=";", decimal=",")
    assert applied(model, folder / "one.csv")["probability/yes"][0] == pytest.approx(
        expected["probability/yes"][5], abs=1e-5
    )
    row = {**test.iloc[5].to_dict(), "channel": "pigeon", "x0": None}
    assert cct.load_model(model)([row]).isfinite().all()


@pytest.mark.slow
def test_bad_input_to_apply(folder):
    model, to = folder / "out" / "model", folder / "new.parquet"
    pd.read_csv(folder / "test.csv").drop(columns="income").to_csv(folder / "short.csv")
    assert "'income'" in refusal("apply", model, folder / "short.csv", "--to", to)
    assert "out/model" in refusal("apply", folder / "out", folder / "test.csv", "--to", to)
    assert "is the input" in refusal(
        "apply", model, folder / "test.csv", "--to", folder / "test.csv"
    )
    (model / "model.safetensors").write_bytes(b"cut")
    assert "damaged" in refusal("apply", model, folder / "test.csv", "--to", to)
    assert not to.exists()


@pytest.mark.slow
def test_apply_writes_the_format_that_it_is_asked_for(folder):
    command = ["apply", folder / "out/model", folder / "test.csv", "--to"]
    assert cli(*command, folder / "new.csv").exit_code == 0
    expected = applied(*command[1:3])
    pd.testing.assert_frame_equal(pd.read_csv(folder / "new.csv"), expected, check_dtype=False)
    assert "may be your data" in refusal(*command, folder / "train.csv")
    assert ".parquet or .csv" in refusal(*command, folder / "new.xlsx")
    assert "vector" in refusal(*command, folder / "other.csv", "--features")


@pytest.mark.slow
def test_unknown_concept_values_and_empty_columns_are_named(folder):
    command = ["evaluate", folder / "out/model", folder / "new.csv"]
    rows = pd.read_csv(folder / "test.csv")
    rows.to_csv(folder / "new.csv", index=False)
    assert "Warning" not in cli(*command).stderr
    rows.assign(branch=rows["branch"].str[0], x0=None).to_csv(folder / "new.csv", index=False)
    said = " ".join(cli(*command).stderr.split())
    assert f"{len(rows):,} rows have a value of 'branch'" in said
    assert "north, south" in said
    assert "no value at all in 'x0'" in said


@pytest.mark.slow
def test_evaluate_on_the_test_file_gives_the_summarys_figures(folder):
    model = folder / "out" / "model"
    found = json.loads(cli("evaluate", model, folder / "test.csv", "--json").stdout)["metrics"]
    expected = cct.load_results(folder / "out").summary["winner"]["test"]
    assert found.keys() == expected.keys()
    for name, figure in expected.items():
        assert found[name] == pytest.approx(figure, abs=0.02 if "leakage" in name else 0), name
    assert "dp_gap/branch" in cli("evaluate", model, folder / "test.csv").stdout
    assert "lacks the target" in refusal("evaluate", model, folder / "representative.csv")


@pytest.mark.parametrize("name", ["no_edit", "target_only"])
@pytest.mark.slow
def test_a_baseline_is_exported_by_name_or_by_id(folder, name):
    baseline, test = (
        cct.load_results(folder / "out").summary["baselines"][name],
        pd.read_csv(folder / "test.csv"),
    )
    for trial in (name, baseline["trial_id"]):
        assert (
            cli("export", folder / "out", "--trial", trial, "--to", folder / trial).exit_code == 0
        )
        right = (
            applied(folder / trial, folder / "test.csv", "--features")["prediction"]
            == test["approved"]
        )
        assert right.mean() == baseline["test"]["accuracy"]["mean"]
    assert "exists already" in refusal(
        "export", folder / "out", "--trial", name, "--to", folder / name
    )
    assert "t00001" in refusal("export", folder / "out", "--trial", "t1", "--to", folder / "new")


@pytest.mark.slow
def test_after_cleaning_the_store_an_export_is_trained_again_to_the_same_model(folder):
    assert "suppressor  3" in cli("store", "list", folder / "out").stdout
    assert cli("store", "clean", folder / "out").exit_code == 0
    assert "total       0" in cli("store", "list", folder / "out").stdout
    assert (
        cli("export", folder / "out", "--trial", "winner", "--to", folder / "again").exit_code == 0
    )
    weights = [
        (path / "model.safetensors").read_bytes()
        for path in (folder / "again", folder / "out" / "model")
    ]
    assert weights[0] == weights[1]


@pytest.mark.slow
def test_a_folder_model_needs_no_concept_labels(tmp_path):
    rows = write_pictures(tmp_path / "set", by_class=True)
    spec = {
        "data": {"kind": "images", "path": "set"},
        "concepts": {"subfolder": "suppress"},
        "source": {"name": "identity", "image_size": 8},
        "space": HEAD,
        "methods": {"iin": QUICK_FLOW},
    }
    bench = Bench(tmp_path, spec)
    bench.export(bench.recipe(("subfolder",)), tmp_path / "model")
    table = write_pictures(tmp_path / "new", 20).rename(columns={"photo": "file"})
    table.to_csv(tmp_path / "new.csv", index=False)
    assert list(
        applied(tmp_path / "model", tmp_path / "new.csv", "--root", tmp_path / "new")["prediction"]
    ) == list(table["shape"])
    found = applied(tmp_path / "model", tmp_path / "new" / "images")
    assert list(found["prediction"]) == [rows["shape"][int(file[:-4])] for file in found["file"]]
    for shape in ("across", "down"):
        shutil.copytree(tmp_path / "set" / shape / "red", tmp_path / "plain" / shape)
    result = cli("evaluate", tmp_path / "model", tmp_path / "plain", "--json")
    assert list(json.loads(result.stdout)["metrics"]) == [
        "accuracy",
        "balanced_accuracy",
        "roc_auc",
        "calibration_error",
        "target_mi",
    ]
    assert "no labels for 'subfolder'" in result.stderr


def drafted(tmp_path, *arguments):
    result = cli("init", *arguments)
    assert result.exit_code == 0, result.output
    (tmp_path / "specs").mkdir(exist_ok=True)
    (tmp_path / "specs" / "spec.yaml").write_bytes(result.stdout_bytes)
    return plan_problem(
        load_spec(tmp_path / "specs" / "spec.yaml", {"source": "identity"})
    ), result.stdout


@pytest.mark.slow
def test_init_drafts_a_spec_that_runs_whatever_the_names(tmp_path):
    odd = "a: [b] #c 'é'"
    frame = loans(600, biased=False, seed=0).rename(columns={"branch": odd, "approved": "no"})
    frame = frame.assign(
        id=range(600), part=["train", "train", "test"] * 200, channel=["a\nb: c", "<b>"] * 300
    )
    frame.to_csv(tmp_path / "my data.csv", index=False)
    concepts = ["--concept", odd, "--concept", "income", "--concept", "channel"]
    problem, _ = drafted(tmp_path, tmp_path / "my data.csv", "--target", "NO", *concepts)
    assert problem.dataset.schema.names() == (odd, "income", "channel")
    assert (problem.spec.data.drop, problem.spec.data.split) == (["id"], "part")
    assert "Did you mean 'income'" in refusal(
        "init", tmp_path / "my data.csv", "--target", "no", "--concept", "incom"
    )
    assert "guesses" in drafted(tmp_path, tmp_path / "my data.csv", "--target", "no")[1]


def test_init_tells_the_kind_of_data(tmp_path):
    rows = write_pictures(tmp_path / "set", by_class=True)
    rows.to_csv(tmp_path / "set" / "table.csv", index=False)
    rows.assign(photo=[f"this is text number {n} here" for n in range(240)]).to_parquet(
        tmp_path / "text.parquet"
    )
    rows.assign(photo=list(np.eye(240))).to_parquet(tmp_path / "vectors.parquet")
    for path, kind in [
        ("set", "images"),
        ("set/table.csv", "images"),
        ("text.parquet", "text"),
        ("vectors.parquet", "features"),
    ]:
        assert drafted(tmp_path, tmp_path / path, "--target", "shape")[0].spec.data.kind == kind
    pd.read_parquet(tmp_path / "text.parquet")[["photo", "shape"]].to_csv(
        tmp_path / "bare.csv", index=False
    )
    assert drafted(tmp_path, tmp_path / "bare.csv", "--target", "shape")[0].spec.discover
    picture = next((tmp_path / "set").rglob("*.png"))
    assert "one image" in refusal("init", picture, "--target", "shape", "--set", "data.kind=images")


@pytest.mark.slow
def test_the_bank_file_through_init(data_root, tmp_path):
    problem, text = drafted(
        tmp_path, data_root / "bank" / "bank-full.csv", "--target", "y", "--concept", "marital"
    )
    assert "'duration' may give the target away" in text
    assert sum(len(split.labels) for split in problem.dataset.splits.values()) == 45_211


@pytest.mark.slow
def test_adult_from_its_original_files(data_root, tmp_path):
    files = {
        "data.train": data_root / "adult" / "adult.data",
        "data.test": data_root / "adult" / "adult.test",
    }
    bench = Bench(tmp_path, plan_problem(load_spec("adult", files)).spec.model_dump(mode="json"))
    test = bench.problem.dataset.splits["test"].labels
    assert (bench.task.schema.classes, len(test), test.target.sum()) == (
        ("<=50K", ">50K"),
        16_281,
        3_846,
    )
    bench.export(bench.recipe(epochs=1), tmp_path / "model")
    lines = files["data.test"].read_text().splitlines()[1:-1]
    (tmp_path / "unlabelled").write_text("\n".join(line.rpartition(",")[0] for line in lines))
    for path in (files["data.test"], tmp_path / "unlabelled"):
        assert (
            (applied(tmp_path / "model", path)["prediction"] == ">50K") == test.target
        ).mean() > 0.83


def test_cebab_keeps_edits_of_a_review_together(data_root):
    overrides = {"data.path": data_root / "cebab" / "reviews.jsonl", "source": "identity"}
    dataset = plan_problem(load_spec("cebab", overrides)).dataset
    assert dataset.schema.classes == dataset.schema.concepts[0].values == ("Negative", "Positive")
    assert not set(dataset.splits["train"].labels.units) & set(dataset.splits["test"].labels.units)
