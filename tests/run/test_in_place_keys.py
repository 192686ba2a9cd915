"""In place, a key does what it says or is refused, and an interval shows how few rows there are."""

import pytest
from architectures import CLASSIFIER, built, saved
from quick_edits import quick_edit, quick_spec
from samples import run_sweep
from scipy.stats import binomtest
from tiny_models import reviews

import cct


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), built(CLASSIFIER, "bert"))


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("concepts.country.max_leakage", 0.01, "concepts.country.max_leakage"),
        ("search.early_stopping", "asha", "search.early_stopping"),
        ("search.race", True, "search.race"),
        ("search.reruns", 5, "search.reruns"),
        ("data.task", "regression", "data.task: regression"),
        ("data.shares.representative", 0.5, "data.shares.representative"),
    ],
)
def test_a_key_that_would_do_nothing_is_refused(tmp_path, source, key, value, named):
    with pytest.raises(cct.InputError, match=f"does not support {named}. Remove it"):
        run_sweep(quick_spec(tmp_path, source), tmp_path / "out", overrides={key: value})
    assert not (tmp_path / "out").exists()


def test_a_grid_tries_each_point_once(tmp_path, source):
    space = {"method": "leace", "layer": ["blocks:0", "blocks:1"], "rank": [1, 2]}
    out = quick_edit(tmp_path, source, space=space, search={"sampler": "grid", "trials": 9})
    searched = cct.load_results(out).trials.query("phase == 'search'")
    assert searched.groupby(["layer", "rank"]).size().tolist() == [1] * 4


def test_the_front_is_over_all_objectives(tmp_path, source):
    out = quick_edit(
        tmp_path, source, objectives=["sensitivity", "agreement"], search={"trials": 3}
    )
    front = [each["validation"] for each in cct.load_results(out).summary["front"]]
    agreements = [each["agreement"] for each in sorted(front, key=lambda each: each["sensitivity"])]
    assert agreements == sorted(set(agreements))


def test_thirty_rows_that_all_agree_leave_room_for_doubt(tmp_path, source):
    texts = reviews(100)["text"].tolist()
    summary = cct.load_results(quick_edit(tmp_path, source, texts)).summary
    original = summary["baselines"]["original"]["test"]
    exact = binomtest(30, summary["rows"]["test"]).proportion_ci()
    assert original["agreement"] == pytest.approx(
        {"mean": 1, "low": exact.low, "high": 1}, abs=0.005
    )
    assert original["flip_rate"]["high"] > 0.1
