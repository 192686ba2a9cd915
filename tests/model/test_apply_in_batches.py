"""`cct apply` predicts in batches, and gives what the model gives on the whole table."""

import gzip

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from samples import cli, refusal
from test_new_rows import MODELS, exported, rows

import cct


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("model"), rows())


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr("cct.model.apply.ROWS_IN_A_GROUP", 70)


def applied(model, path, to, *flags):
    result = cli("apply", model, path, "--to", to, *flags)
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(to) if to.suffix == ".csv" else pd.read_parquet(to)


def shards(frame, path):
    path.mkdir()
    for number, start in enumerate((0, 200)):
        frame[start : start + 200].to_parquet(path / f"part-{number}.parquet")


WRITERS = {
    "plain.csv": lambda f, p: f.to_csv(p, index=False),
    "marked.csv": lambda f, p: f.to_csv(
        p, index=False, encoding="utf-8-sig", lineterminator="\r\n"
    ),
    "german.csv": lambda f, p: f.to_csv(p, index=False, sep=";", decimal=","),
    "packed.csv.gz": lambda f, p: p.write_bytes(gzip.compress(f.to_csv(index=False).encode())),
    "rows.parquet": lambda f, p: f.to_parquet(p, row_group_size=150),
    "rows.jsonl": lambda f, p: f.to_json(p, orient="records", lines=True),
    "shards": shards,
    "utf16.csv": lambda f, p: f.to_csv(p, index=False, encoding="utf-16"),
    "late.csv": lambda f, p: f.assign(note=["a"] * 399 + ["é"]).to_csv(
        p, index=False, encoding="cp1252"
    ),
    "array.json": lambda f, p: f.to_json(p, orient="records"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_table(name, model, tmp_path):
    WRITERS[name](rows(1), tmp_path / name)
    output = applied(model, tmp_path / name, tmp_path / "out.parquet", "--features")
    loaded = cct.load_model(model)
    expected = loaded.predict_proba(rows(1))[:, 1]
    np.testing.assert_allclose(output["probability/yes"], expected, atol=1e-5)
    np.testing.assert_allclose(np.stack(output["features"]), loaded.features(rows(1)), atol=1e-5)
    assert pq.ParquetFile(tmp_path / "out.parquet").num_row_groups == 6


def test_csv_output_has_one_header(model, tmp_path):
    rows(1).to_csv(tmp_path / "new.csv", index=False)
    assert len(applied(model, tmp_path / "new.csv", tmp_path / "out.csv")) == 400


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", np.save),
        ("x.npz", lambda path, x: np.savez_compressed(path, x=x)),
        ("x.npy", lambda path, x: np.save(path, np.asfortranarray(x))),
    ],
)
def test_vectors(name, save, tmp_path):
    loaded = cct.load_model(MODELS / "cflow_vectors")
    vectors = np.random.default_rng(0).normal(size=(300, *loaded.encoder.shape))
    save(tmp_path / name, vectors)
    output = applied(MODELS / "cflow_vectors", tmp_path / name, tmp_path / "out.parquet")
    found = output.filter(like="probability/")
    np.testing.assert_allclose(found, loaded.predict_proba(vectors), atol=1e-5)


def test_a_fault_in_the_last_row_is_named_and_nothing_is_written(model, tmp_path):
    frame = rows(1).astype({"income": object})
    frame.loc[399, "income"] = "plenty"
    frame.to_csv(tmp_path / "new.csv", index=False)
    message = refusal("apply", model, tmp_path / "new.csv", "--to", tmp_path / "out.csv")
    assert "line 401, column 'income'" in message
    assert [each.name for each in tmp_path.iterdir()] == ["new.csv"]


@pytest.mark.slow
def test_a_device_that_is_not_there_is_refused(model, tmp_path):
    rows(1).to_csv(new := tmp_path / "new.csv", index=False)
    for command in (["apply", model, new, "--to", tmp_path / "o.csv"], ["evaluate", model, new]):
        assert "Use one of auto, cpu" in refusal(*command, "--device", "cuda:99")
        assert cli(*command, "--device", "cpu").exit_code == 0
