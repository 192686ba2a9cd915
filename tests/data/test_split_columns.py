"""A column that looks like a split is used or asked about."""

import re

import numpy as np
import pytest
from drafts import Draft, census
from samples import refusal

from cct.data.assemble import load_dataset
from cct.spec.loader import load_spec

SIZES = (180, 60, 60)


def saved(tmp_path, name, values, sizes=SIZES):
    census().assign(**{name: np.repeat(values, sizes)}).to_csv(tmp_path / "rows.csv", index=False)
    return tmp_path / "rows.csv"


def load(path, **data):
    spec = {"data": {"path": path, "target": "label", **data}, "concepts": {"sex": "search"}}
    return load_dataset(load_spec(spec))


def rows_of(dataset, split):
    return sorted(dataset.splits[split].places.get_level_values(1))


@pytest.mark.parametrize(
    ("name", "values", "warning"),
    [
        ("split", [0, 1, 2], "1 as validation (60 rows)"),
        ("Partition", [0.0, 1.0, 2.0], "2 as test"),
        ("group_name", ["Train", "dev", "TEST"], ""),
        ("Usage", ["Training", "val", "PrivateTest"], "PrivateTest as test"),
    ],
)
@pytest.mark.slow
def test_it_is_used_by_init_and_by_a_spec_that_does_not_name_it(tmp_path, name, values, warning):
    draft = Draft(path := saved(tmp_path, name, values))
    assert draft.data["split"] == name
    assert warning in draft.warnings
    assert bool(warning) == bool(load(path).warnings)
    for dataset in (draft.dataset, load(path), load(path, split=name)):
        assert rows_of(dataset, "validation") == list(range(180, 240))
        assert rows_of(dataset, "test") == list(range(240, 300))
        assert name not in dataset.codebook.input_columns
    assert draft.dataset.warnings == []


def test_wilds_names(tmp_path):
    names = ["train", "id_val", "id_test", "val", "test"]
    dataset = load(saved(tmp_path, "split", names, (100, 70, 30, 55, 45)))
    assert [len(split.labels) for split in dataset.splits.values()] == [100, 70, 55, 45]
    assert "id_test as unused (30 rows)" in dataset.warnings[0]


def test_a_flag_and_a_column_beside_a_test_file(tmp_path):
    assert rows_of(load(saved(tmp_path, "is_train", [True, True, False])), "test")[0] == 240
    census(50).to_csv(tmp_path / "test.csv", index=False)
    dataset = load(saved(tmp_path, "set", ["train", "train", "val"]), test=tmp_path / "test.csv")
    assert (len(rows_of(dataset, "validation")), len(rows_of(dataset, "test"))) == (60, 50)


@pytest.mark.parametrize("values", [[0, 0, 1], [1, 2, 3], [2, 1, 0]])
def test_other_numbers_are_asked_about(tmp_path, values):
    path = saved(tmp_path, "split", values)
    assert re.search(
        r"rows\).*data\.split_values.*data\.split: false", refusal("init", path, "--target=label")
    )
    assert "split" in load(path, split=False).codebook.input_columns
    meanings = dict.fromkeys(values, "train") | {values[-1]: "test"}
    assert rows_of(load(path, split_values=meanings), "test") == list(range(240, 300))


def test_folds_are_no_input_and_ordinary_columns_are_left_alone(tmp_path):
    assert Draft(saved(tmp_path, "fold", [1, 2, 3])).data["drop"] == ["fold"]
    for name, values in {"travel": ["train", "bus", "car"], "set": [1, 2, 3]}.items():
        dataset = load(saved(tmp_path, name, values))
        assert (name in dataset.codebook.input_columns, dataset.warnings) == (True, [])


def test_a_rows_place_counts_the_empty_rows_before_it(tmp_path):
    header, first, *rest = saved(tmp_path, "split", [0, 1, 2]).read_text().splitlines()
    (tmp_path / "rows.csv").write_text("\n".join([header, first, ",,,,,", *rest]))
    assert rows_of(load(tmp_path / "rows.csv"), "test") == list(range(241, 301))
