"""A bound is kept or the fit fails, and an answer does not flatter its model."""

import html
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference
from samples import cli, run_sweep
from sklearn.metrics import balanced_accuracy_score

import cct

pytestmark = pytest.mark.filterwarnings("ignore::cct.InputWarning")


def people(count, seed, lead=1.5, cut=0.75):
    """Men's pay is `lead` standard deviations higher, and the label follows pay."""
    rng = np.random.default_rng(seed)
    sex = rng.choice(["f", "m"], count)
    pay, tenure = rng.normal(size=count) + lead * (sex == "m"), rng.normal(size=count)
    labels = np.where(pay + tenure + 0.5 * rng.normal(size=count) > cut, "yes", "no")
    return pd.DataFrame({"sex": sex, "pay": pay, "tenure": tenure}), labels


def gap(model, rows):
    said_yes = model.predict(rows) == "yes"
    return demographic_parity_difference(said_yes, said_yes, sensitive_features=rows["sex"])


def bounded(most, **parameters):
    return cct.ConceptClassifier("sex", constraints={"dp_gap": {"max": most}}, **parameters)


@pytest.mark.parametrize(("count", "lead", "most"), [(1000, 1.5, 0.03), (1200, 0.8, 0.08)])
@pytest.mark.parametrize("seed", range(3))
def test_on_a_small_table_the_model_keeps_its_bound(count, lead, most, seed):
    rows, labels = people(count, seed, lead)
    rows["part"] = np.where(np.arange(count) % 10, "train", "test")
    model = bounded(most, overrides={"data.split": "part"}).fit(rows, labels)
    winner = model.results_.summary["winner"]
    assert winner["own_rows"]["dp_gap"] == pytest.approx(gap(model, rows[rows["part"] == "train"]))
    assert max(winner["own_rows"]["dp_gap"], winner["validation"]["dp_gap"]) <= most
    standard_error = count**-0.5
    assert gap(model, people(20_000, 99, lead)[0].assign(part="")) < most + 2 * standard_error


def test_a_refit_that_stalls_does_not_ship(monkeypatch):
    from cct.workflows.new_head.trial import adjusting

    def stalling(outputs, chances, labels, *rest):
        shifts = fit_shifts(outputs, chances, labels, *rest)
        return torch.zeros_like(shifts) if len(labels) == 900 else shifts

    fit_shifts = adjusting.fit_shifts
    monkeypatch.setattr(adjusting, "fit_shifts", stalling)
    model = bounded(0.1, trials=1)
    with pytest.raises(cct.SweepError, match=r"No model met the constraints.*dp_gap is 0\.[34]"):
        model.fit(*people(1000, 7))
    assert not hasattr(model, "model_")


def test_a_model_that_validation_passes_by_luck_does_not_ship(tmp_path):
    rows, labels = people(1500, 0)
    spec = {
        "data": {"path": rows.assign(ok=labels), "target": "ok"},
        "concepts": {"sex": "search"},
        "constraints": {"dp_gap/sex": {"max": 0.9}},
        "space": {"method": "leace"},
        "search": {"trials": 1, "reruns": 0, "baselines": "no_edit"},
    }
    figures = cct.sweep(spec, tmp_path / "loose").summary["winner"]
    on_validation, own = (figures[rows]["dp_gap/sex"] for rows in ("validation", "own_rows"))
    between = (on_validation + own) / 2
    spec["constraints"] = {"dp_gap/sex": {"max" if on_validation < own else "min": between}}
    summary = cct.sweep(spec, tmp_path / "tight").summary
    assert summary["winner"] is None
    assert summary["nearest"][0]["own_rows"] == {"dp_gap/sex": own}
    assert "own rows" in (tmp_path / "tight/report.html").read_text()


@pytest.mark.parametrize(
    "parameters", [{"overrides": {"constraints.dp_gap.max": 0.1}}, {"objectives": ["dp_gap"]}]
)
def test_a_gap_without_a_concept_is_refused(parameters):
    with pytest.raises(cct.InputError, match="a concept"):
        cct.ConceptClassifier(**parameters).fit(*people(100, 0))


def test_every_warning_of_the_sweep_is_a_python_warning():
    rows, labels = people(600, 0)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        model = bounded(0.9).fit(rows.assign(paid=labels), labels)
    told = [str(each.message) for each in seen if each.category is cct.InputWarning]
    assert told == model.results_.summary["warnings"]
    assert any("'paid' gives the target away" in each for each in told)
    assert {each.filename for each in seen} == {__file__}


def test_balanced_accuracy_as_the_objective_weights_the_classes():
    (rows, labels), (new, new_labels) = people(3000, 0, 0.5, 2.1), people(10_000, 1, 0.5, 2.1)
    assert (labels == "no").mean() == pytest.approx(0.89, abs=0.01)
    plain, balanced = (
        balanced_accuracy_score(new_labels, model.fit(rows, labels).predict(new))
        for model in (bounded(0.3), bounded(0.3, objectives=["balanced_accuracy"]))
    )
    assert balanced > 0.88 > plain + 0.03


def noise_spec(folder, signal):
    """Nine labels in ten are the same, and `clue` tells a `signal` share of the others."""
    rng = np.random.default_rng(0)
    rows, is_rare = people(1500, 0)[0], rng.random(1500) < 0.11
    clue = (is_rare & (rng.random(1500) < signal)) | (rng.random(1500) < 0.03 * signal)
    rows = rows[["sex"]].assign(clue=clue, other=rng.integers(2, size=1500))
    rows.assign(ok=np.where(is_rare, "yes", "no")).to_csv(folder / "rows.csv", index=False)
    return {
        "data": {"path": str(folder / "rows.csv"), "target": "ok"},
        "concepts": {"sex": {"role": "suppress", "max_leakage": 1}},
        "objectives": "accuracy",
        "constraints": {"dp_gap": {"max": 0.1}},
        "space": {"head": "trees"},
        "search": {"trials": 1, "reruns": 0, "baselines": "no_edit"},
    }


def test_a_trial_that_meets_the_bound_by_collapsing_is_named_as_such(tmp_path):
    results = run_sweep(noise_spec(tmp_path, 0), tmp_path / "out")
    summary = results.summary
    assert (summary["winner"], summary["collapsed"], summary["conflicts"]) == (None, ["t00001"], [])
    for shown in (
        results._repr_mimebundle_()["text/plain"],
        html.unescape((tmp_path / "out/report.html").read_text()),
    ):
        assert "met only by predicting nearly one value" in shown
        assert "always 'no'" in shown


def test_the_answer_shows_the_constant_and_says_first_that_adjust_estimates_the_group(tmp_path):
    results = run_sweep(noise_spec(tmp_path, 0.2), tmp_path / "out")
    summary = results.summary
    groups = summary["winner"]["group_accuracy"]["sex"]
    share = sum(g["rows"] for g in groups if g["class"] == "no") / sum(g["rows"] for g in groups)
    assert summary["constant"]["test"]["accuracy"]["mean"] == pytest.approx(share)
    assert "not shown to beat a model that always predicts 'no'" in summary["warnings"][0]
    assert cli("report", tmp_path / "out").exit_code == 0
    page = (tmp_path / "out/report.html").read_text()
    assert page.index("estimates each row") < page.index('class="lead"')
    assert "reads no concept" not in page
    assert f"scores {share:.3f} in accuracy" in page
