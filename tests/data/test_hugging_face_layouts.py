"""Shards, class names, embedded images and the `datasets` library."""

import io
import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from drafts import Draft, predictions, reviews
from PIL import Image
from samples import cli, refusal, write_pictures

import cct

ROWS = reviews()


def with_names(frame, names=("neg", "pos")):
    about = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return table.replace_schema_metadata({"huggingface": json.dumps(about)})


def save(folder, files):
    for name, rows in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(rows, pa.Table):
            pq.write_table(rows, path)
        elif ".csv" in name:
            rows.to_csv(path, index=False)
        else:
            rows.to_parquet(path)


def texts_of_test(draft):
    return sorted(draft.dataset.splits["test"].inputs)


@pytest.mark.parametrize(
    "names",
    [
        [f"data/{n}.parquet" for n in ("train-0-of-2", "train-1-of-2", "test-00000-of-00001")],
        ["train/0.parquet", "train/1.parquet", "test/0.parquet"],
        ["reviews_train_2.csv", "reviews_train_10.csv.gz", "reviews_test.csv"],
        ["split=train/a.parquet", "split=train/b.parquet", "split=test/a.parquet"],
    ],
)
def test_shards_are_split_by_their_names(tmp_path, names):
    save(tmp_path / "set", dict(zip(names, (ROWS[:80], ROWS[80:160], ROWS[160:]), strict=True)))
    (tmp_path / "set/README.md").write_text("About this set")
    for path in (tmp_path / "set", tmp_path / "set/**/*.[pc]*"):
        draft = Draft(path)
        assert (draft.data["kind"], draft.warnings) == ("text", "")
        assert texts_of_test(draft) == sorted(ROWS["text"][160:])
        assert sorted(draft.rows()) == sorted(
            ROWS[["text", "label", "sex"]].itertuples(index=False)
        )


def test_shards_of_one_split_are_one_file_and_a_model_reads_them_in_order(tmp_path):
    save(tmp_path, {f"parts/part-{n}.parquet": ROWS[n * 10 : n * 10 + 10] for n in range(20)})
    save(tmp_path, {"whole.parquet": ROWS})
    draft = Draft(tmp_path / "parts")
    assert draft.dataset.digests() == Draft(tmp_path / "whole.parquet").dataset.digests()
    assert "Read 200 rows" in draft.text
    assert predictions(draft.model(tmp_path), tmp_path / "parts") == ROWS["label"].tolist()


def test_files_that_do_not_belong_are_named(tmp_path):
    files = {"train.csv": ROWS, "test.csv": ROWS[["text", "sex"]], "submission.csv": ROWS[["sex"]]}
    save(tmp_path / "contest", files)
    warnings = Draft(tmp_path / "contest").warnings
    assert "left out: submission.csv" in warnings
    assert "None of the 200 test rows has a target" in warnings

    save(tmp_path / "imdb", {"train-0-of-1.parquet": ROWS, "unsupervised-0-of-1.parquet": ROWS[:9]})
    assert "unsupervised as unused (9 rows)" in Draft(tmp_path / "imdb").text
    save(tmp_path / "two", {"en/train.csv": ROWS, "fr/train.csv": ROWS})
    assert "several data sets: en, fr" in refusal("init", tmp_path / "two", "--target", "label")
    save(tmp_path / "odd", {"a.csv": ROWS, "b.csv": ROWS.assign(stars=1)})
    assert "differ in the columns stars" in refusal("init", tmp_path / "odd", "--target", "label")
    assert "no table files" in refusal("init", tmp_path / "odd/*.parquet", "--target", "label")


def test_class_names_keep_their_order_and_minus_one_is_no_label(tmp_path):
    gaps = ROWS.assign(label=ROWS["label"].where(ROWS.index >= 20, -1))
    save(tmp_path, {"named.parquet": with_names(gaps, ("worse", "better"))})
    draft = Draft(tmp_path / "named.parquet")
    assert draft.dataset.schema.classes == ("worse", "better")
    assert draft.data["positive"] == "better"
    assert all((label == "better") == ("superb" in text) for text, label, _ in draft.rows())
    assert len(draft.rows()) == 180
    assert (
        Draft(tmp_path / "named.parquet", "label", "sex", "positive=0").data["positive"] == "worse"
    )
    plain = Draft(tmp_path / "named.parquet", "label", "sex", "class_names=false")
    assert plain.dataset.schema.classes == (-1, 0, 1)


@pytest.mark.slow
def test_a_model_scores_codes_names_and_names_in_another_order_alike(tmp_path):
    files = {
        "train.parquet": with_names(ROWS),
        "turned.parquet": with_names(ROWS.assign(label=1 - ROWS["label"]), ("pos", "neg")),
        "codes.csv": ROWS,
        "names.csv": ROWS.assign(label=ROWS["label"].map(["neg", "pos"].__getitem__)),
    }
    save(tmp_path, files)
    model = Draft(tmp_path / "train.parquet").model(tmp_path)
    assert predictions(model, tmp_path / "codes.csv") == files["names.csv"]["label"].tolist()
    for name in files:
        scores = json.loads(cli("evaluate", model, tmp_path / name, "--json").stdout)
        assert (scores["rows"], scores["metrics"]["accuracy"]["mean"]) == (200, 1), name


@pytest.mark.parametrize("wrap", [bytes, lambda content: {"bytes": content, "path": "x.png"}])
@pytest.mark.slow
def test_images_in_a_column_are_the_images_in_files(tmp_path, wrap):
    rows = write_pictures(tmp_path, 120)
    rows.to_csv(tmp_path / "paths.csv", index=False)
    embedded = rows.assign(photo=[wrap((tmp_path / name).read_bytes()) for name in rows["photo"]])
    embedded.to_parquet(tmp_path / "bytes.parquet")
    draft, files = (Draft(tmp_path / n, "shape", "tint") for n in ("bytes.parquet", "paths.csv"))
    assert (draft.data["kind"], draft.dataset.digests()) == ("images", files.dataset.digests())
    model = draft.model(tmp_path)
    expected = predictions(model, tmp_path / "paths.csv")
    assert predictions(model, tmp_path / "bytes.parquet") == expected
    assert cct.load_model(model).predict(embedded) == expected
    embedded.assign(photo=[wrap(b"damaged"), *embedded["photo"][1:]]).to_parquet(tmp_path / "b.pq")
    message = refusal("init", tmp_path / "b.pq", "--target", "shape")
    assert "row 1, column 'photo': the image given as bytes is corrupt" in message


@pytest.mark.slow
def test_pacs_as_it_is_published(data_root):
    draft = Draft(data_root / "pacs", "label", "style")
    assert (draft.data["kind"], sum(draft.sizes.values())) == ("images", 9991)
    assert draft.dataset.schema.classes[:2] == ("dog", "elephant")
    assert Image.open(io.BytesIO(draft.rows()[0][0])).width == 112


def test_a_set_by_name_and_one_saved_to_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    files = {"train": ROWS[:160], "test": ROWS[160:]}
    save(
        tmp_path / "set/data",
        {f"{n}-00000-of-00001.parquet": with_names(r) for n, r in files.items()},
    )
    datasets.load_dataset(str(tmp_path / "set")).save_to_disk(tmp_path / "saved")
    monkeypatch.chdir(tmp_path)
    for path in ("hf:set", "hf:set:default", "saved"):
        draft = Draft(path)
        assert draft.dataset.schema.classes == ("neg", "pos")
        assert texts_of_test(draft) == sorted(ROWS["text"][160:])
    assert "hf:NAME:SUBSET" in refusal("init", "hf:set:other", "--target", "label")
