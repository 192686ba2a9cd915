"""In place, a key does what it says or is refused, and an interval shows how few rows there are."""

import pytest
from architectures import CLASSIFIER, built, saved
from quick_edits import quick_edit, quick_spec
from samples import run_sweep
from scipy.stats import binomtest
from tiny_models import reviews

import cct
from cct.nn.context import Context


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


@pytest.mark.slow
def test_thirty_rows_that_all_agree_leave_room_for_doubt(tmp_path, source):
    texts = reviews(100)["text"].tolist()
    summary = cct.load_results(quick_edit(tmp_path, source, texts)).summary
    original = summary["baselines"]["original"]["test"]
    exact = binomtest(30, summary["rows"]["test"]).proportion_ci()
    assert original["agreement"] == pytest.approx(
        {"mean": 1, "low": exact.low, "high": 1}, abs=0.005
    )
    assert original["flip_rate"]["high"] > 0.1


@pytest.mark.parametrize("baselines", [[], ["fine_tuning"]])
@pytest.mark.slow
def test_an_interrupted_fit_goes_on_to_the_same_weights(tmp_path, source, baselines, monkeypatch):
    search = {"checkpoint_seconds": 0, "baselines": baselines, "baseline_trials": 1}
    spec = quick_spec(tmp_path, source, search=search, methods={"trained": {"steps": 25}})
    trial, epochs, end_epoch = "fine_tuning" if baselines else "t00002", [], Context.end_epoch
    stop_at = 5 if baselines else 2

    def interrupted_once(self, stage, epoch, figures):
        if stage == "edit":
            epochs.append(epoch)
            if len(epochs) == stop_at:
                raise KeyboardInterrupt
        end_epoch(self, stage, epoch, figures)

    run_sweep(spec, tmp_path / "whole")
    monkeypatch.setattr(Context, "end_epoch", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run_sweep(spec, tmp_path / "resumed")
    run_sweep(spec, tmp_path / "resumed")
    assert epochs[-4:] == [1, 2, 2, 3]
    for name in ("whole", "resumed"):
        cct.export(tmp_path / name, tmp_path / f"{name}.model", trial=trial)
    whole, resumed = (tmp_path / f"{n}.model/model.safetensors" for n in ("whole", "resumed"))
    assert whole.read_bytes() == resumed.read_bytes()
