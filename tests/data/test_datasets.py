"""Splits, concepts, warnings and limits, on tables, texts and vectors."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import loans
from sklearn.metrics import roc_auc_score

from cct.core import limits
from cct.core.errors import InputError
from cct.data.assemble import load_dataset
from cct.data.checks import _rank_area
from cct.data.splits import carve
from cct.spec.loader import load_spec
from cct.workflows.new_head.planning.problem import plan_problem


@pytest.fixture
def plan(tmp_path):
    def planned(frame, concepts=None, suffix="csv", **data):
        if frame is not None:
            getattr(frame, f"to_{suffix}")(tmp_path / f"data.{suffix}", index=False)
        spec = {
            "data": {"path": tmp_path / f"data.{suffix}", "target": "approved", **data},
            "concepts": concepts or {"branch": "search"},
            "source": "identity",
            "space": {"selection": "mask"},
        }
        return plan_problem(load_spec(spec))

    return planned


@pytest.fixture
def frame():
    return loans(1000, biased=False, seed=0)


def sizes(problem):
    return [len(split.labels) for split in problem.dataset.splits.values()]


@given(st.integers(0, 1000), st.integers(1, 5))
def test_carving_keeps_units_whole_and_strata_in_proportion(seed, copies):
    generator = np.random.default_rng(seed)
    stratum = generator.choice(3, 600, p=[0.8, 0.15, 0.05])
    part = carve(np.arange(600).repeat(copies), [stratum.repeat(copies)], [5, 2, 3], seed).reshape(
        600, copies
    )
    assert (part == part[:, :1]).all()
    assert np.bincount(part[:, 0]).tolist() == [300, 120, 180]
    for value in range(3):
        found = np.bincount(part[stratum == value, 0], minlength=3)
        assert np.abs(found - found.sum() * np.array([0.5, 0.2, 0.3])).max() <= 3


def test_splits_are_carved_named_by_a_column_or_given_as_files(plan, frame, tmp_path):
    assert sizes(plan(frame)) == [500, 200, 150, 150]
    folds = frame.assign(fold=["Train"] * 850 + ["held"] * 150)
    assert sizes(plan(folds, split="fold", split_values={"held": "test"})) == [500, 200, 150, 150]
    with pytest.raises(InputError, match=r"line 852, column 'fold': 'held' names no split"):
        plan(folds, split="fold")
    loans(77, biased=False, seed=1).to_csv(tmp_path / "test.csv", index=False)
    assert sizes(plan(frame[:850], test=tmp_path / "test.csv")) == [500, 200, 150, 77]
    loans(77, biased=False, seed=1).drop(columns="x3").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(InputError, match=r"data\.test.*'x3'"):
        plan(frame, test=tmp_path / "test.csv")


def test_a_group_stays_in_one_split_and_repeats_across_splits_earn_a_warning(plan, frame):
    doubled = pd.concat([frame.assign(person=range(1000))] * 2)
    assert any("repeat the input" in warning for warning in plan(doubled, drop="person").warnings)
    assert not any("another split" in each for each in plan(doubled, group="person").warnings)
    spanning = doubled.assign(fold=["train"] * 1900 + ["test"] * 100)
    assert any(
        "100 groups in test" in warning
        for warning in plan(spanning, group="person", split="fold").warnings
    )


def test_the_encoder_is_fitted_on_training_rows_alone(plan, frame):
    frame["fold"] = ["train"] * 400 + ["representative", "validation", "test"] * 200
    shifted = frame.copy()
    shifted.loc[400:, ["income", "channel"]] = [1e6, "post"]
    first, second = (plan(each, split="fold").source.encoder.columns for each in (frame, shifted))
    assert first == second
    assert first["income"]["mean"] == pytest.approx(frame["income"][:400].mean())


def test_roles_decide_which_columns_are_inputs(plan, frame):
    concepts = {
        "branch": "suppress",
        "channel": "search",
        "x0": {"role": "keep", "bins": 2, "input": False},
    }
    inputs = plan(frame, concepts, drop="x1").dataset.codebook.input_columns
    assert list(inputs) == ["channel", "distance", "income", "x2", "x3", "x4", "x5", "x6", "x7"]


def test_binned_intersected_and_partly_labelled_concepts(plan, frame):
    frame["age"] = [29, 30, 59, 60, None] * 200
    frame.loc[::7, "channel"] = None
    concepts = {
        "age": {"bins": [30, 60], "reference": ">=60"},
        "both": {"columns": ["channel", "age"], "bins": {"age": [60]}},
    }
    problem = plan(frame, concepts)
    age, both = problem.dataset.schema.concepts
    assert (age.values, age.reference) == (("<30", "30 to <60", ">=60"), 2)
    assert both.values == ("phone & <60", "phone & >=60", "web & <60", "web & >=60")
    codes = {
        name: np.concatenate([s.labels.concepts[name] for s in problem.dataset.splits.values()])
        for name in concepts
    }
    assert np.bincount(codes["age"] + 1).tolist() == [200, 200, 400, 200]
    assert (codes["both"] == -1).sum() == frame[["age", "channel"]].isna().any(axis=1).sum()
    assert any("no label for 'age'" in warning for warning in problem.warnings)


def test_rows_without_a_target_teach_the_suppressor_only(plan, frame):
    frame.loc[:99, "approved"] = None
    splits = plan(frame).dataset.splits
    assert [(split.labels.target == -1).sum() for split in splits.values()] == [0, 100, 0, 0]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([10, 9, 2], (2, 9, 10)),
        (["007", "010"], ("007", "010")),
        ([True, False], (False, True)),
        ([0.5, 1.0], (0.5, 1)),
        (["1", "x"], ("1", "x")),
    ],
)
def test_classes_keep_the_users_own_values(plan, frame, labels, classes):
    found = plan(
        frame.assign(approved=np.resize(labels, 1000)), suffix="parquet"
    ).dataset.schema.classes
    assert repr(found) == repr(classes)


def test_groups_too_small_to_score_are_refused(plan, frame):
    with pytest.raises(InputError, match=r"concepts\.branch: its groups are too small"):
        plan(frame.assign(branch=["rare"] * 12 + ["usual"] * 988))


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (lambda f: [f"C{row:05}" for row in range(1000)], "identifier"),
        (lambda f: np.random.default_rng(0).permutation(1000), "identifier"),
        (lambda f: f["approved"].map({"yes": "paid out", "no": "closed"}), "gives the target away"),
        (lambda f: (f["approved"] == "yes") * 500 + f["x0"], "gives the target away"),
    ],
)
def test_suspect_columns_earn_a_warning(plan, frame, column, words):
    assert [
        words in w for w in plan(frame.assign(extra=column(frame))).warnings if "'extra'" in w
    ] == [True]


def test_the_area_behind_that_warning_is_scikit_learns():
    generator = np.random.default_rng(0)
    positive = generator.random(300) < 0.3
    tied_scores = (positive + generator.normal(size=300)).round()
    assert _rank_area(positive, tied_scores) == pytest.approx(roc_auc_score(positive, tied_scores))


@pytest.mark.slow
def test_limits(plan, frame):
    many = pd.concat([frame] * 2).assign(name=[f"n{row}" for row in range(2000)])
    with pytest.raises(InputError, match=f"limit of {limits.CLASSES:,}"):
        plan(many, target="name")
    with pytest.raises(InputError, match=f"limit of {limits.CONCEPT_VALUES}"):
        plan(many, {"name": "search"})
    wide = frame[:200].assign(vector=[np.zeros(limits.FEATURE_WIDTH + 1, np.float32)] * 200)
    with pytest.raises(InputError, match=f"limit of {limits.FEATURE_WIDTH:,}"):
        plan(wide, suffix="parquet", kind="features")


def test_vectors_from_parquet_and_npz_agree(plan, frame, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(1000, 12))
    labels = {name: frame[name].to_numpy(str) for name in ("approved", "branch")}
    np.savez(tmp_path / "data.npz", z=vectors, **labels)
    first = plan(None, suffix="npz", kind="features").dataset.splits["test"]
    second = plan(frame.assign(z=list(vectors)), suffix="parquet", kind="features").dataset.splits[
        "test"
    ]
    assert first.inputs.shape == (150, 12)
    assert np.array_equal(first.inputs, second.inputs)
    np.savez(tmp_path / "data.npz", z=vectors, **labels, names=np.array([{}] * 1000))
    with pytest.raises(InputError, match="never unpickles"):
        plan(None, suffix="npz", kind="features")


@pytest.mark.parametrize(
    ("vector", "words"), [([np.nan, 1.0], "NaN"), ([1.0], "has 1 numbers"), (None, "no list")]
)
def test_bad_vectors_name_their_row(plan, frame, vector, words):
    vectors = [[0.0, 1.0]] * 41 + [vector] + [[1.0, 0.0]] * 958
    with pytest.raises(InputError, match=f"row 42, column 'z' .*{words}"):
        plan(frame.assign(z=vectors), suffix="parquet", kind="features", input="z")


def loans_with(tmp_path, concepts=None, **data):
    frame = loans(2000, biased=False, seed=0)
    frame.to_csv(tmp_path / "loans.csv", index=False)
    spec = {"data": {"path": tmp_path / "loans.csv", "target": "approved", **data}}
    return load_dataset(load_spec(spec | {"concepts": concepts or {"branch": "search"}})).splits


@pytest.mark.parametrize("eta", [0, 0.2, 1])
@pytest.mark.slow
def test_mixing_thins_the_training_rows_alone(eta, tmp_path):
    def agreeing(split):
        agrees = split.labels.target == split.labels.concepts["branch"]
        return agrees.sum(), (~agrees).sum()

    whole, thinned = (
        loans_with(tmp_path),
        loans_with(tmp_path, mixing={"concept": "branch", "eta": eta}),
    )
    same, other = agreeing(whole.pop("train"))
    assert agreeing(thinned.pop("train")) == (round((1 - eta) * same), round(eta * other))
    assert all(np.array_equal(thinned[name].row_hashes, whole[name].row_hashes) for name in whole)


def test_shares_row_limits_and_withheld_targets(tmp_path):
    splits = loans_with(
        tmp_path,
        shares={"train": 0.3, "representative": 0.4},
        rows={"test": 100},
        representative_targets=False,
    )
    assert [len(split.labels) for split in splits.values()] == [600, 800, 300, 100]
    assert [(split.labels.target < 0).mean() for split in splits.values()] == [0, 1, 0, 0]


def test_one_of_several_columns_is_the_value_and_none_or_two_is_no_label(tmp_path):
    train = loans_with(tmp_path, {"which": {"columns": ["x0", "x1"], "one_of": True}})["train"]
    first, second = (train.inputs[name].to_numpy() > 0 for name in ("x0", "x1"))
    assert np.array_equal(train.labels.concepts["which"], np.where(first == second, -1, second))


def test_copies_of_a_text_share_a_split(plan, frame):
    frame = frame.assign(note=[f"note number {row % 500}" for row in range(len(frame))])
    problem = plan(frame, kind="text", input="note")
    texts = [set(split.inputs) for split in problem.dataset.splits.values()]
    assert sum(map(len, texts)) == len(set().union(*texts)) == 500
    assert sizes(problem) == pytest.approx([500, 200, 150, 150], abs=4)
    earlier = plan(frame, kind="text", input="note", rules=1).dataset.splits
    assert set(earlier["train"].inputs) & set(earlier["test"].inputs)


def test_na_among_codes_in_a_text_file_is_asked_about(plan, frame):
    frame = frame.assign(region=np.resize(["NA", "EU", "APAC"], len(frame)))
    with pytest.raises(InputError, match=r"'NA' may be a code like 'APAC'.*data.not_missing"):
        plan(frame, {"region": "search"})
    for setting, values in [("not_missing", ("APAC", "EU", "NA")), ("missing", ("APAC", "EU"))]:
        schema = plan(frame, {"region": "search"}, **{setting: ["NA"]}).dataset.schema
        assert schema.concepts[0].values == values
    answers = frame.assign(region=np.resize(["NA", "YES", "NO"], len(frame)))
    assert plan(answers, {"region": "search"}).dataset.schema.concepts[0].values == ("NO", "YES")


def test_codes_that_a_text_file_would_merge_are_refused(plan, frame):
    frame = frame.assign(diagnosis=np.resize(["250.1", "250.10", "V45"], len(frame)))
    with pytest.raises(InputError, match=r"'250.1' and '250.10' may be two codes"):
        plan(frame)
    train = plan(frame, suffix="parquet").dataset.splits["train"].inputs
    assert train["diagnosis"].nunique() == 3


def test_a_stock_phrase_stays_in_every_split(plan, frame):
    notes = [f"note number {row % 300}" if row < 600 else "no comment" for row in range(1000)]
    problem = plan(frame.assign(note=notes), kind="text", input="note")
    texts = [set(split.inputs) for split in problem.dataset.splits.values()]
    assert set.intersection(*texts) == {"no comment"}
    assert sum(map(len, texts)) == 300 + len(texts)
