"""A DataFrame has types, and is read as it is."""

import re

import numpy as np
import pandas as pd
import pytest
from samples import cli
from sklearn.metrics import r2_score

import cct
from cct.data.assemble import load_dataset
from cct.data.identifiers import holds_identifiers
from cct.data.tables.dialect import Dialect
from cct.model.formats.format import run_lines
from cct.spec.loader import load_spec

pytestmark = pytest.mark.filterwarnings("ignore::cct.InputWarning")

LOOSE = {"constraints": {"dp_gap": {"max": 0.9}}, "trials": 1}
CODES = ["250.1", "250.10", "1e3", "1000", "Oslo", "oslo", "NA"]


def rows(count=900, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "region": rng.choice(["NA", "EU", "APAC"], count),
            "code": rng.choice(np.array([*CODES, None]), count),
            "level": pd.Categorical(rng.choice([1e-5, 1.0, 2.5], count)),
            "when": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(400, size=count), "D"),
            "probabilities": rng.normal(size=count),
            "prediction": rng.normal(size=count),
        }
    )


def served(model, folder):
    model.export(folder, "onnx")
    lines = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    return run_lines(lines, folder)["predict"]


@pytest.fixture(scope="module")
def fitted():
    frame = rows(2000)
    return cct.ConceptClassifier("region", **LOOSE).fit(frame, label_of(frame))


def label_of(frame):
    return frame["code"].isin(CODES[::2]) ^ (frame["when"].dt.day_of_week == 3)


def test_each_text_is_the_category_that_it_spells(fitted):
    groups = fitted.results_.summary["winner"]["by_value"]["region"]
    assert [group["value"] for group in groups] == ["APAC", "EU", "NA"]
    assert set(fitted.model_.encoder.columns["code"]["categories"]) == set(CODES)
    new = rows(seed=1)
    assert fitted.score(new, label_of(new)) > 0.85


@pytest.mark.slow
def test_onnx_takes_those_categories_dates_and_a_column_named_as_its_output(fitted, tmp_path):
    new = rows(seed=1)
    np.testing.assert_allclose(
        served(fitted, tmp_path / "onnx")(new), fitted.predict_proba(new), atol=1e-4
    )


def test_a_text_file_is_respelled_for_a_model_of_typed_rows(fitted, tmp_path):
    new = rows(200, seed=1)
    fitted.export(tmp_path / "model")
    written = new.assign(code=new["code"].replace({"NA": "NA"}).fillna("n/a"))
    written.to_csv(tmp_path / "new.csv", index=False)
    assert (
        cli(
            "apply", tmp_path / "model", tmp_path / "new.csv", "--to", tmp_path / "out.csv"
        ).exit_code
        == 0
    )
    found = pd.read_csv(tmp_path / "out.csv").iloc[:, 1:]
    np.testing.assert_allclose(found, fitted.predict_proba(new), atol=1e-5)


def test_parquet_has_types_too_and_a_text_file_has_none(tmp_path):
    frame = rows().drop(columns="code").assign(label=np.arange(900) % 2)
    frame.to_parquet(tmp_path / "rows.parquet")
    frame.to_csv(tmp_path / "rows.csv", index=False)

    def regions(name, **data):
        spec = {
            "data": {"path": str(tmp_path / name), "target": "label", **data},
            "concepts": {"region": "suppress"},
        }
        return load_dataset(load_spec(spec)).schema.concept("region").values

    assert regions("rows.parquet") == ("APAC", "EU", "NA")
    assert regions("rows.csv", missing=["NA"]) == ("APAC", "EU")
    with pytest.raises(cct.InputError, match="'NA' may be a code"):
        regions("rows.csv")


@pytest.mark.slow
def test_numbers_that_are_stored_as_text_earn_a_warning():
    frame = rows().assign(income=[f"{n % 60}.5" for n in range(900)])
    with pytest.warns(cct.InputWarning, match="'income' holds numbers as text"):
        cct.ConceptClassifier("region", **LOOSE).fit(frame, label_of(frame))


@pytest.mark.slow
def test_a_target_far_from_zero_keeps_its_digits(tmp_path):
    frame, new = (rows(seed=seed)[["region", "prediction"]] for seed in (0, 1))
    seconds, new_seconds = (1.7e9 + 60 * each["prediction"] for each in (frame, new))
    model = cct.ConceptRegressor("region", constraints={"dp_gap": {"max": 30}}).fit(frame, seconds)
    winner = model.results_.summary["winner"]
    assert model.score(new, new_seconds) == pytest.approx(winner["test"]["r2"]["mean"], abs=0.02)
    assert r2_score(new_seconds, served(model, tmp_path / "onnx")(new)) > 0.98
    assert winner["by_value"]["region"][0]["mean"] == pytest.approx(1.7e9, abs=60)
    model.export(tmp_path / "model")
    new.assign(target=new_seconds).to_csv(tmp_path / "new.csv", index=False)
    cli("apply", tmp_path / "model", tmp_path / "new.csv", "--to", tmp_path / "out.csv")
    assert r2_score(new_seconds, pd.read_csv(tmp_path / "out.csv")["prediction"]) > 0.98


@pytest.mark.slow
def test_the_eraser_keeps_a_kept_column_and_the_digits_of_a_timestamp(tmp_path):
    frame = rows()[["region", "probabilities"]]
    frame = frame.assign(time=1.7e9 + 60 * rows()["prediction"], grade=np.arange(900) % 3)
    concepts = {"region": "suppress", "grade": "keep"}
    eraser = cct.ConceptEraser(concepts, trials=1, overrides={"space.method": "leace"})
    erased = eraser.set_output(transform="pandas").fit(frame).transform(frame)
    assert erased.columns.tolist() == ["probabilities", "time", "grade"]
    assert erased["time"].nunique() == 900
    # Erasing three regions takes two of the three dimensions, so only the mean time stays.
    assert erased["time"].mean() == pytest.approx(frame["time"].mean(), abs=10)
    vectors = frame[erased.columns].to_numpy()
    np.testing.assert_allclose(
        served(eraser, tmp_path / "onnx")(vectors), eraser.model_(vectors), atol=1e-2
    )


@pytest.mark.parametrize("format", ["cct", "onnx"])
@pytest.mark.slow
def test_an_export_holds_no_identifier(tmp_path, format):
    frame = rows().assign(contact=[f"user{n % 15}@example.org" for n in range(900)])
    with pytest.warns(cct.InputWarning, match="'contact' looks like an identifier"):
        model = cct.ConceptClassifier("region", **LOOSE).fit(frame, label_of(frame))
    model.export(tmp_path / "model", format)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "model").iterdir())
    assert (b"Oslo" in stored, b"user1" in stored) == (True, False)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("patient_name", 40, True),
        ("CustomerID", 40, True),
        ("reference", 400, True),
        ("state", 50, False),
        ("customer_type", 25, False),
        ("name", 5, False),
    ],
)
def test_which_columns_hold_identifiers(name, values, expected):
    column = pd.Series([f"v{n % values}" for n in range(1000)], name=name)
    assert holds_identifiers(column, Dialect()) == expected
