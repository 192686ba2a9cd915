"""An exported model on new rows: nothing is overwritten, dropped or predicted from garbage."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from format_1_data import batch, texts, vectors, wide_table
from PIL import Image
from recipes import HEAD
from samples import ROOT, Bench, cli, loans, refusal

import cct

MODELS = ROOT / "tests/fixtures/format_1/models"


def exported(folder, frame, **data):
    frame.to_csv(folder / "rows.csv", index=False)
    spec = {
        "data": {"path": "rows.csv", "target": "approved", **data},
        "concepts": {"branch": "suppress"},
        "space": HEAD,
    }
    bench = Bench(folder, spec)
    bench.export(bench.recipe(), folder / "model")
    return folder / "model"


def rows(seed=0):
    frame = loans(400, biased=False, seed=seed)[["income", "channel", "branch", "approved"]]
    owner = (frame["approved"] == "yes") ^ (np.arange(400) % 10 == 0)
    return frame.assign(owner=owner, income=(50 + 10 * frame["income"]).round(2))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("model"), rows())


def applied(model, frame, folder, *flags):
    frame.to_csv(folder / "new.csv", index=False)
    result = cli("apply", model, folder / "new.csv", "--to", folder / "out.parquet", *flags)
    assert result.exit_code == 0, result.stderr
    return pd.read_parquet(folder / "out.parquet"), result.stderr


def test_apply_replaces_its_own_output_and_no_other_file(model, tmp_path):
    out = tmp_path / "out.parquet"
    applied(model, rows(), tmp_path, "--features")
    own = pq.read_table(out)
    pq.write_table(own.replace_schema_metadata(None), out)  # As the first release wrote it.
    assert len(applied(model, rows()[:5], tmp_path)[0]) == 5
    assert len(applied(model, rows()[:7], tmp_path)[0]) == 7
    others = [
        own.append_column("checked", pa.array([True] * len(own))),
        pa.Table.from_pandas(own.to_pandas()),
        pq.read_table(ROOT / "tests/fixtures/format_1/sweep/trials.parquet"),
    ]
    for table in others:
        pq.write_table(table, out)
        before = out.read_bytes()
        assert "may be your data" in refusal("apply", model, tmp_path / "new.csv", "--to", out)
        assert out.read_bytes() == before


@pytest.mark.slow
def test_export_and_apply_write_through_links_and_into_the_working_folder(
    loans_sweep, tmp_path, monkeypatch
):
    export = ("export", loans_sweep[0] / "out", "--trial", "winner", "--to")
    for name in ("real", "here"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert cli(*export, tmp_path / "link").exit_code == 0
    assert (tmp_path / "link").is_symlink()
    monkeypatch.chdir(tmp_path / "here")
    assert cli(*export, ".").exit_code == 0
    assert Path("model.json").read_bytes() == (tmp_path / "real/model.json").read_bytes()
    (tmp_path / "out.parquet").symlink_to(tmp_path / "target.parquet")
    applied(tmp_path / "real", loans(5, biased=False, seed=0), tmp_path)
    assert len(pd.read_parquet(tmp_path / "target.parquet")) == 5


def test_one_changed_bit_of_the_weights_is_found(model, tmp_path):
    weights = shutil.copytree(model, tmp_path / "model") / "model.safetensors"
    content = bytearray(weights.read_bytes())
    content[-4] ^= 1
    weights.write_bytes(content)
    with pytest.raises(cct.InputError, match="checksum"):
        cct.load_model(weights.parent)


@pytest.mark.parametrize("name", ["cells", "transport", "cflow_vectors", "own_module"])
@pytest.mark.parametrize("filler", [b"\x00", b"\xff"])
def test_a_damaged_model_without_a_checksum_predicts_nothing(name, filler, tmp_path):
    weights = shutil.copytree(MODELS / name, tmp_path / name) / "model.safetensors"
    content = weights.read_bytes()
    start = max(8 + int.from_bytes(content[:8], "little"), len(content) - 4096)
    weights.write_bytes(content[:start].ljust(len(content), filler))
    inputs = batch(cct.load_model(MODELS / name).codebook.layout.kind)
    with pytest.raises(cct.InputError, match=r"damaged|NaN"):
        cct.load_model(weights.parent).predict(inputs)


@pytest.mark.parametrize("name", ["cells", "own_method", "own_module"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_no_prediction_comes_from_vectors_that_are_not_finite(name, value):
    model, inputs = cct.load_model(MODELS / name), vectors()[:4]
    inputs[2, 1] = value
    for call in (model, model.predict, model.features):
        with pytest.raises(cct.InputError, match="Row 2 of the batch"):
            call(inputs)


def test_nor_from_an_overflow_a_missing_text_or_such_pixels():
    for name, inputs in {
        "cells": np.full((2, 6), 3e38, np.float32),
        "hf_text": ["fine", float("nan")],
        "timm": [Image.fromarray(np.full((8, 8), np.nan, np.float32))],
    }.items():
        with pytest.raises(cct.InputError, match=r"(?i)nan"):
            cct.load_model(MODELS / name).predict(inputs)


def test_a_model_of_one_column_takes_it_from_a_table():
    model, reviews = cct.load_model(MODELS / "hf_text"), texts()[:5]
    frame = pd.DataFrame({"stars": range(5), "Review": reviews})
    for table in (frame, frame.to_dict("records"), frame.to_dict("list")):
        torch.testing.assert_close(model(table), model(reviews))
    with pytest.raises(cct.InputError, match="unknown column 'review'"):
        model(frame[["stars"]])
    model, inputs = cct.load_model(MODELS / "cells"), vectors()[:5]
    for table in (pd.DataFrame({"vector": list(inputs)}), pd.DataFrame(inputs)):
        torch.testing.assert_close(model(table), model(inputs))


@pytest.mark.filterwarnings("error")
def test_one_and_zero_are_true_and_false(model, tmp_path):
    expected, said = applied(model, new := rows(1), tmp_path)
    assert "Warning" not in said
    assert (
        expected["prediction"] != applied(model, new.assign(owner=False), tmp_path)[0]["prediction"]
    ).any()
    for coded in (new.astype({"owner": int}), new.astype({"owner": float})):
        pd.testing.assert_frame_equal(applied(model, coded, tmp_path)[0], expected)
        assert cct.load_model(model).predict(coded) == expected["prediction"].tolist()


@pytest.mark.parametrize(
    ("column", "change", "words"),
    [
        ("channel", lambda cells: cells.str[0], "unknown to the model"),
        ("income", lambda cells: 100 * cells, "Check their unit"),
        ("income", lambda cells: cells / 100, "Check their unit"),
    ],
)
def test_a_column_unlike_training_earns_a_warning(column, change, words, model, tmp_path):
    new = rows(1)
    new[column] = change(new[column])
    assert f"'{column}'" in (said := applied(model, new, tmp_path)[1])
    assert words in said
    with pytest.warns(UserWarning, match=words):
        cct.load_model(model).predict(new)
    rows().to_csv(tmp_path / "train.csv", index=False)
    data = {"train": "train.csv", "test": "new.csv", "target": "approved"}
    warnings = Bench(tmp_path, {"data": data, "concepts": {"branch": "search"}}).problem.warnings
    assert any(each.startswith("The test split differs") and words in each for each in warnings)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_apply_keeps_a_row_of_empty_cells_in_its_place(ending, tmp_path):
    frame, path = wide_table()[:6].reindex([0, 1, 99, 3, 98, 5]), tmp_path / f"new.{ending}"
    (frame.to_csv if ending == "csv" else frame.to_excel)(path, index=False)
    result = cli("apply", MODELS / "splince", path, "--to", tmp_path / "out.parquet")
    assert "has empty rows (2)" in result.stderr
    expected = cct.load_model(MODELS / "splince")(frame).softmax(1)[:, 1]
    np.testing.assert_allclose(
        pd.read_parquet(tmp_path / "out.parquet")["probability/yes"], expected, atol=1e-6
    )


def test_an_empty_text_is_a_row_and_a_blank_line_is_said_to_be_none(tmp_path):
    (tmp_path / "new.csv").write_text('review\nthe soup\n""\n\nwas fine\n\n')
    result = cli("apply", MODELS / "hf_text", tmp_path / "new.csv", "--to", tmp_path / "out.csv")
    assert "1 blank lines" in result.stderr
    expected = cct.load_model(MODELS / "hf_text")(["the soup", "", "was fine"]).softmax(1)[:, 1]
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.csv")["probability/yes"], expected, atol=1e-6
    )


def test_the_model_stays_frozen_inside_a_parent_that_trains():
    model = cct.load_model(MODELS / "own_module")
    before = model(vectors()[:4])
    torch.nn.Sequential(model).train()(100 * vectors())
    torch.testing.assert_close(model(vectors()[:4]), before)


@pytest.mark.slow
def test_rows_without_a_concept_are_counted(model, tmp_path):
    new = rows(1)
    new.loc[:119, "branch"] = None
    new.to_csv(tmp_path / "new.csv", index=False)
    said = cli("evaluate", model, tmp_path / "new.csv").stderr
    assert "120 of 400 rows have no label for 'branch'" in said
    rows().to_csv(tmp_path / "train.csv", index=False)
    data = {"train": "train.csv", "test": "new.csv", "target": "approved"}
    warnings = Bench(tmp_path, {"data": data, "concepts": {"branch": "search"}}).problem.warnings
    assert any("120 of 400 test rows have no label for 'branch'" in each for each in warnings)


@pytest.mark.parametrize(
    ("labels", "written"),
    [
        (("=1+1", "@cmd"), {"'=1+1", "'@cmd"}),
        (("-", "<=50K"), {"-", "<=50K"}),
        ((-1, 1), {"-1", "1"}),
    ],
)
def test_a_label_is_never_a_live_formula(labels, written, tmp_path):
    frame = rows()
    model = exported(tmp_path, frame.assign(approved=np.where(frame["owner"], *labels)))
    assert cli("apply", model, tmp_path / "rows.csv", "--to", tmp_path / "out.csv").exit_code == 0
    assert set(pd.read_csv(tmp_path / "out.csv", dtype=str)["prediction"]) == written
    assert set(applied(model, frame, tmp_path)[0]["prediction"]) == set(labels)


def test_code_in_a_model_is_announced_and_can_be_refused(model, tmp_path):
    own = shutil.copytree(MODELS / "own_method", tmp_path / "own")
    notes = json.loads((own / "model.json").read_text())
    code = notes["module"]["parts"]["predictor"]["parts"]["edit"]["arguments"]["code"]
    code["cct_user_code.py"] += f"\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
    (own / "model.json").write_text(json.dumps(notes))
    np.savez(tmp_path / "new.npz", vector=vectors())
    apply = ("apply", own, tmp_path / "new.npz", "--to", tmp_path / "own.parquet")
    assert "holds Python code" in refusal(*apply, "--no-code")
    assert "holds Python code" in refusal("evaluate", own, tmp_path / "new.npz", "--no-code")
    with pytest.raises(cct.InputError, match="holds Python code"):
        cct.load_model(own, allow_code=False)
    assert not (tmp_path / "ran").exists()
    assert "Running the Python code" in cli(*apply).stderr
    assert (tmp_path / "ran").exists()
    assert "code" not in applied(model, rows(), tmp_path, "--no-code")[1]
