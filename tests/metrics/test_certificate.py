"""Weighted metrics, ratios and certificates, against scikit-learn, fairlearn and simulation."""

import numpy as np
import pytest
from fairlearn.metrics import demographic_parity_difference, demographic_parity_ratio
from sklearn.calibration import calibration_curve
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from cct.core.labels import TARGET, WEIGHT, Concept, Labels, Schema
from cct.metrics.assessment import Assessment
from cct.metrics.certificate import certificate, rows_needed
from cct.metrics.predictions import Predictions
from cct.spec.schema import Bound


def observed(predicted, target, group, weights=None, probabilities=None, resamples=0, values=2):
    concept = Concept(name="g", role="suppress", values=tuple(range(values)), reference=0)
    numbers = {} if weights is None else {WEIGHT: weights[:, None].astype(np.float32)}
    classes, task = tuple(range(max(2, target.max() + 1))), "classification"
    if predicted.dtype.kind == "f":
        numbers[TARGET], task = predicted[:, None].astype(np.float32), "regression"
    positive = 1 if len(classes) == 2 and task == "classification" else None
    schema = Schema(classes=classes, positive=positive, concepts=(concept,), task=task)
    labels = Labels(target, {"g": group}, np.arange(len(target)), numbers)
    return Predictions(predicted, {}, labels, schema, resamples, probabilities=probabilities)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_metrics_agree_with_scikit_learn_and_fairlearn(is_weighted):
    rng = np.random.default_rng(0)
    target, group = rng.integers(2, size=900), rng.integers(3, size=900)
    chances = (rng.random(900) * 0.6 + 0.2 * target + 0.1 * group).round(2)
    predicted = (chances > 0.5).astype(int)
    weights = 1 + 9 * predicted * (group == 0) * rng.random(900) if is_weighted else None
    model = observed(predicted, target, group, weights, np.c_[1 - chances, chances], 100, 3)
    found, own = Assessment(model).intervals(), {"sample_weight": weights}
    by_group = own | {"sensitive_features": group}
    expected = {
        "accuracy": accuracy_score(target, predicted, **own),
        "balanced_accuracy": balanced_accuracy_score(target, predicted, **own),
        "roc_auc": roc_auc_score(target, chances, **own),
        "dp_gap": demographic_parity_difference(target, predicted, **by_group),
        "dp_ratio": demographic_parity_ratio(target, predicted, **by_group),
    }
    assert {name: found[name]["mean"] for name in expected} == pytest.approx(expected)
    assert all(found[name]["low"] < expected[name] < found[name]["high"] for name in expected)
    unweighted = demographic_parity_ratio(target, predicted, sensitive_features=group)
    assert (abs(unweighted - found["dp_ratio"]["mean"]) > 0.05) == is_weighted


def test_auc_of_several_classes_and_calibration_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    target, group = rng.integers(3, size=600), rng.integers(2, size=600)
    chances = rng.dirichlet([1, 1, 1], 600) / 1.3 + np.eye(3)[target] * 0.3 / 1.3
    scores = Assessment(observed(chances.argmax(1), target, group, None, chances)).scores
    assert scores["roc_auc"][0] == pytest.approx(roc_auc_score(target, chances, multi_class="ovr"))
    true, said = calibration_curve(chances.argmax(1) == target, chances.max(1), n_bins=10)
    sizes = np.unique((chances.max(1) * 10).astype(int), return_counts=True)[1]
    assert scores["calibration_error"][0] == pytest.approx(abs(true - said) @ sizes / 600)


def share_certified(name, bound, rates, weighted=False, draws=300):
    rng, passed = np.random.default_rng(0), 0
    for _ in range(draws):
        group, target = rng.integers(len(rates), size=2000), rng.integers(2, size=2000)
        predicted = (rng.random(2000) < np.array(rates)[group]).astype(int)
        weights = rng.lognormal(size=2000) if weighted else None
        model = observed(predicted, target, group, weights, values=len(rates))
        passed += certificate(model, {name: Bound(**bound, confidence=0.9)})["holds"]
    return passed / draws


@pytest.mark.parametrize(
    ("name", "bound", "rates", "weighted"),
    [
        ("dp_gap", {"max": 0.1}, (0.3, 0.4), False),
        ("dp_gap", {"max": 0.1}, (0.3, 0.4), True),
        ("tpr_gap", {"max": 0.15}, (0.3, 0.375, 0.45), False),
        ("dp_ratio", {"min": 0.7}, (0.35, 0.5), True),
    ],
)
@pytest.mark.slow
def test_a_model_on_its_bound_is_certified_about_as_seldom_as_promised(
    name, bound, rates, weighted
):
    assert 0.03 < share_certified(name, bound, rates, weighted) < 0.135
    assert share_certified(name, bound, [0.4] * len(rates), weighted, draws=40) > 0.75


def test_a_gap_in_a_number_is_certified_as_seldom_as_promised():
    rng, passed = np.random.default_rng(0), {0.3: 0, 0.0: 0}
    for gap in [0.3] * 300 + [0.0] * 30:
        group = rng.integers(2, size=500)
        model = observed(rng.normal(size=500) + gap * group, group * 0, group, resamples=100)
        passed[gap] += certificate(model, {"dp_gap": Bound(max=0.3, confidence=0.9)})["holds"]
    assert 15 < passed[0.3] < 42
    assert passed[0.0] > 25


def test_a_group_without_rows_or_a_second_look_weakens_the_certificate():
    rng, bound = np.random.default_rng(0), {"dp_gap": Bound(max=0.2)}
    columns = rng.integers(2, size=(3, 2000))
    first, second = (certificate(observed(*columns), bound, attempt) for attempt in (1, 2))
    assert first["holds"]
    assert second["upper"]["dp_gap"] > first["upper"]["dp_gap"]
    assert not certificate(observed(*columns, values=3), bound)["holds"]


def test_the_rows_needed_follow_the_closed_form():
    columns = np.random.default_rng(0).integers(2, size=(3, 4000))
    (need,) = rows_needed(observed(*columns), {"dp_gap": Bound(max=0.03, confidence=0.95)}, 1000)
    assert need.least_room == pytest.approx((1.645 + 1.28) / 1000**0.5, rel=0.03)
    assert "takes about 9," in need.sentence(2500)
