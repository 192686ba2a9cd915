import numpy as np
import pytest
import torch
from fairlearn import metrics as fair
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import cross_val_score
from sklearn.neural_network import MLPClassifier

from cct.context import Context
from cct.labels import Concept, Labels, Schema
from cct.metrics.leakage import leakage_metrics, probed_rows
from cct.metrics.predictions import is_collapsed
from cct.metrics.probes import conditioned
from cct.metrics.resampling import interval
from cct.metrics.scoring import all_scores


def problem(target, units=None, classes=2, role="suppress", **concepts):
    described = [
        Concept(name=n, role=role, values=tuple(range(c.max() + 1)), reference=0)
        for n, c in concepts.items()
    ]
    schema = Schema(
        classes=tuple(range(classes)),
        positive=1 if classes == 2 else None,
        concepts=tuple(described),
    )
    return Labels(target, concepts, np.arange(len(target)) if units is None else units), schema


def scores(predicted, *given, **named):
    return {
        name: draws[0]
        for name, draws in all_scores(predicted, {}, *problem(*given, **named), 0).items()
    }


def noisy(seed, classes, values, rows=1500):
    generator = np.random.default_rng(seed)
    target, group = generator.integers(classes, size=rows), generator.integers(values, size=rows)
    wrong = generator.random(rows) < generator.random(values)[group]
    return target, np.where(wrong, group % classes, target), group


@given(st.integers(0, 10_000), st.integers(2, 4))
def test_binary_metrics_match_fairlearn(seed, values):
    target, predicted, group = noisy(seed, 2, values, rows=400)
    ours, by = scores(predicted, target, s=group), {"sensitive_features": group}
    assert ours["accuracy"] == pytest.approx(accuracy_score(target, predicted))
    assert ours["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(target, predicted))
    assert ours["dp_gap"] == pytest.approx(
        fair.demographic_parity_difference(target, predicted, **by)
    )
    assert ours["tpr_gap/s"] == pytest.approx(
        fair.true_positive_rate_difference(target, predicted, **by)
    )
    assert ours["tnr_gap/s"] == pytest.approx(
        fair.true_negative_rate_difference(target, predicted, **by)
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_group_accuracies_and_many_class_gaps_match_fairlearn(classes):
    target, predicted, group = noisy(1, classes, 3)
    ours = scores(predicted, target, classes=classes, s=group)
    frame = fair.MetricFrame(
        metrics=accuracy_score,
        y_true=target,
        y_pred=predicted,
        sensitive_features=np.c_[target, group],
    )
    assert ours["worst_group_accuracy"] == pytest.approx(frame.group_min())
    assert ours["group_balanced_accuracy"] == pytest.approx(frame.by_group.mean())
    gaps = [
        fair.demographic_parity_difference(target == c, predicted == c, sensitive_features=group)
        for c in range(classes)
    ]
    assert ours["dp_gap"] == pytest.approx(max(gaps))
    assert scores(predicted, target, classes=classes, s=group[::-1])["dp_gap"] < ours["dp_gap"] / 2


def test_a_missing_label_is_no_group():
    target, predicted, group = noisy(2, 2, 2)
    known = np.arange(len(target)) % 3 > 0
    partly = scores(np.where(known, predicted, 1), target, s=np.where(known, group, -1))
    only_known = scores(predicted[known], target[known], s=group[known])
    for name in ("dp_gap", "tpr_gap", "worst_group_accuracy", "group_balanced_accuracy"):
        assert partly[name] == pytest.approx(only_known[name])


def test_empty_groups_are_skipped_and_small_ones_are_never_the_worst():
    target, group = np.array([0] * 20 + [1] * 29), np.array([0] * 40 + [1] * 9)
    ours = scores(np.where(group == 1, 0, target), target, s=group)
    assert ours["worst_group_accuracy"] == 1
    assert ours["group_balanced_accuracy"] == pytest.approx(2 / 3)
    assert np.isnan(ours["tnr_gap"])


def test_a_bare_name_is_the_worst_over_concepts_that_must_go():
    target, predicted, group = noisy(3, 2, 2)
    ours = scores(predicted, target, a=group[::-1], b=group)
    assert ours["dp_gap"] == ours["dp_gap/b"] > ours["dp_gap/a"]
    assert "dp_gap" not in scores(predicted, target, role="search", a=group)


def test_intervals_resample_originals_and_not_copies():
    target, predicted, group = noisy(4, 2, 2, rows=400)

    def width(copies, units):
        labels, schema = problem(target.repeat(copies), units, s=group.repeat(copies))
        found = interval(all_scores(predicted.repeat(copies), {}, labels, schema, 1000)["accuracy"])
        return found["high"] - found["low"]

    wilson = binomtest(int((target == predicted).sum()), 400).proportion_ci(method="wilson")
    assert width(1, None) == pytest.approx(wilson.high - wilson.low, rel=0.12)
    assert width(9, np.arange(400).repeat(9)) == pytest.approx(width(1, None))
    assert width(9, None) < width(1, None) / 2


def test_collapse_is_one_label_for_every_class_and_not_a_rare_class():
    target = np.array([0] * 995 + [1] * 5)
    assert is_collapsed(np.zeros(1000, int), target, 2)
    assert not is_collapsed(target, target, 2)


def leakage(features, concept, target=None, units=None, within_class=False):
    labels, schema = problem(np.zeros_like(concept) if target is None else target, units, s=concept)
    found = leakage_metrics(
        conditioned(torch.tensor(features).float()),
        labels,
        schema,
        0,
        Context(),
        within_class=within_class,
    )
    return next(iter(found.values()))[0]


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(3000, 12))


def test_leakage_matches_the_bayes_rate_of_two_gaussians_however_skewed(noise):
    concept = (np.arange(3000) % 5 == 0).astype(int)
    assert abs(leakage(noise, concept)) < 0.07
    noise[:, 0] += 2 * concept
    assert leakage(noise, concept) == pytest.approx(0.6827, abs=0.05)


def test_leakage_finds_what_no_linear_probe_can(noise):
    concept = (noise[:, 0] * noise[:, 1] > 0).astype(int)
    oracle = cross_val_score(
        MLPClassifier(solver="lbfgs", max_iter=500, random_state=0), noise, concept, cv=3
    ).mean()
    assert leakage(noise, concept) > 2 * oracle - 1 - 0.08 > 0.7


def test_leakage_finds_a_faint_direction(noise):
    concept = np.arange(3000) % 2
    features = np.c_[noise[:, 1:], noise[:, 0], noise[:, 0] + 0.05 * concept]
    assert leakage(features, concept) > 0.9


def test_probes_gain_nothing_from_copies_of_a_row(noise):
    concept = np.random.default_rng(1).integers(2, size=150).repeat(8)
    features = noise[:150].repeat(8, axis=0)
    assert leakage(features, concept) > 0.8
    assert leakage(features, concept, units=np.arange(150).repeat(8)) < 0.2


def test_leakage_within_class_discounts_the_tie_to_the_target(noise):
    target = np.arange(3000) % 2
    concept = np.where(np.random.default_rng(1).random(3000) < 0.85, target, 1 - target)
    noise[:, 0] += 8 * target
    assert leakage(noise, concept, target) > 0.6
    assert abs(leakage(noise, concept, target, within_class=True)) < 0.1
    noise[:, 1] += 8 * concept
    assert leakage(noise, concept, target, within_class=True) > 0.95


def test_a_sample_for_probing_keeps_rare_values():
    concept = np.where(np.arange(50_000) < 40, 1, 0)
    rows = probed_rows(problem(np.zeros_like(concept), s=concept)[0], 1000)
    assert (len(rows), concept[rows].sum()) == (1000, 40)
