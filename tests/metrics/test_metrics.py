import numpy as np
import pytest
from fairlearn import metrics as fair
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import sem
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from cct.core.labels import Concept, Labels, Schema
from cct.metrics import all_scores
from cct.metrics.predictions import Predictions
from cct.targets.kinds import Classes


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
        for name, draws in all_scores(
            Predictions(predicted, {}, *problem(*given, **named), 0)
        ).items()
    }


def noisy(seed, classes, values, rows=1500):
    generator = np.random.default_rng(seed)
    target, group = generator.integers(classes, size=rows), generator.integers(values, size=rows)
    wrong = generator.random(rows) < generator.random(values)[group]
    return target, np.where(wrong, group % classes, target), group


@given(st.integers(0, 10_000), st.integers(2, 4))
@pytest.mark.slow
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


def test_draws_resample_originals_and_not_copies():
    target, predicted, group = noisy(4, 2, 2, rows=400)

    def error(copies, units):
        labels, schema = problem(target.repeat(copies), units, s=group.repeat(copies))
        return all_scores(Predictions(predicted.repeat(copies), {}, labels, schema, 1000))[
            "accuracy"
        ].std()

    assert error(1, None) == pytest.approx(sem(target == predicted), rel=0.1)
    assert error(9, np.arange(400).repeat(9)) == pytest.approx(error(1, None))
    assert error(9, None) < error(1, None) / 2


def test_collapse_is_one_label_for_every_class_and_not_a_rare_class():
    target = np.array([0] * 995 + [1] * 5)
    labels, schema = problem(target, None)
    assert Classes().is_collapsed(np.zeros(1000, int), labels, schema)
    assert not Classes().is_collapsed(target, labels, schema)
