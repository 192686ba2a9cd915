"""Intervals against scipy's and closed forms, and their coverage of a known truth."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from test_metrics import noisy, problem

from benchmarks.interval_coverage import measure, times_wilson
from cct.core.labels import Concept
from cct.metrics.assessment import Assessment
from cct.metrics.breakdowns import group_accuracy
from cct.metrics.intervals.resampled import best_probe_bounds
from cct.metrics.predictions import Predictions


def assess(predicted, probed, labels, schema):
    return Assessment(Predictions(predicted, probed, labels, schema, 1000))


def assessed(predicted, *given, **named):
    return assess(predicted, {}, *problem(*given, **named))


def ends(interval):
    return interval["low"], interval["high"]


@pytest.mark.parametrize(
    ("scenario", "control_fails_at"),
    [
        ("100 rows at 0.99", ["accuracy", "worst_group_accuracy"]),
        ("16 groups of 20, tied", ["worst_group_accuracy", "dp_gap", "tpr_gap", "hgr"]),
        ("40 units of 20 relatives", ["tpr_gap"]),
    ],
)
@pytest.mark.slow
def test_intervals_cover_the_truth_where_percentiles_do_not(scenario, control_fails_at):
    found = measure(scenario, sets=100, seed=1, resamples=100)
    # Of 100 sets, a true 95% covers fewer than 88 once in 700 tries.
    assert [metric for metric, (covered, *_) in found.items() if covered < 0.88] == []
    assert all(found[metric][2] < 0.88 for metric in control_fails_at)
    assert times_wilson(scenario, found["accuracy"][1]) < 1.2


@pytest.mark.parametrize(
    ("right", "rows"), [(50, 100), (97, 100), (100, 100), (0, 40), (990, 1000)]
)
def test_accuracy_has_about_clopper_and_pearsons_interval(right, rows):
    target = np.arange(rows) % 2
    predicted = np.where(np.arange(rows) < right, target, 1 - target)
    found = assessed(predicted, target, s=target).intervals()["accuracy"]
    assert found["mean"] == right / rows
    assert ends(found) == pytest.approx(binomtest(right, rows).proportion_ci(), abs=0.004)


def test_groups_have_the_users_values_and_exact_intervals():
    target, group = np.repeat([0, 1, 1], [10, 30, 5]), np.repeat([0, 0, 1], [10, 30, 5])
    labels, schema = problem(target, s=group)
    concept = Concept(name="s", role="suppress", values=("f", "m"), reference=0)
    schema = replace(schema, classes=("no", "yes"), concepts=(concept,))
    predicted = np.where(np.arange(45) < 31, target, 0)
    groups = group_accuracy(assess(predicted, {}, labels, schema).observed)["s"]
    expected = [("no", "f", 10), ("yes", "f", 30), ("yes", "m", 5)]
    assert [(each["class"], each["value"], each["rows"]) for each in groups] == expected
    for each, right in zip(groups, (10, 21, 0), strict=True):
        assert each["accuracy"]["mean"] == right / each["rows"]
        assert ends(each["accuracy"]) == pytest.approx(
            binomtest(right, each["rows"]).proportion_ci()
        )


@pytest.mark.parametrize("classes", [2, 3])
def test_copies_add_nothing_to_what_their_originals_tell(classes):
    target, predicted, group = noisy(4, classes, 3, rows=600)

    def widths(copies, units):
        columns = (each.repeat(copies) for each in (predicted, target))
        found = assessed(*columns, units, classes=classes, s=group.repeat(copies)).intervals()
        return np.array([each["high"] - each["low"] for each in found.values()])

    originals = widths(1, None)
    np.testing.assert_allclose(widths(9, np.arange(600).repeat(9)), originals, rtol=0.02)
    assert (widths(9, None) < 0.6 * originals).all()


def test_unrelated_rows_in_one_unit_cost_little_width():
    target, predicted, group = noisy(5, 2, 2, rows=3000)
    alone, grouped = (
        np.ptp(ends(assessed(predicted, target, units, s=group).intervals()["accuracy"]))
        for units in (None, np.arange(3000) // 20)
    )
    assert grouped < 1.25 * alone


def test_a_model_less_itself_is_exactly_zero_and_differences_turn_with_their_order():
    target, predicted, group = noisy(6, 3, 3)
    own, same, other = (
        assessed(guess, target, classes=3, s=group)
        for guess in (predicted, predicted.copy(), np.where(group == 0, target, predicted))
    )
    assert own.minus(same) == {name: {"mean": 0, "low": 0, "high": 0} for name in own.intervals()}
    forth, back = json.loads(json.dumps([own.minus(other), other.minus(own)], allow_nan=False))
    for name, change in forth.items():
        assert change["low"] < change["mean"] < change["high"]
        assert ends(change) == pytest.approx((-back[name]["high"], -back[name]["low"]))


def test_a_difference_in_accuracy_is_paired_as_bonett_and_prices_is():
    index = np.arange(2000)
    target = index % 2
    own, other = (
        assessed(np.where(wrong, 1 - target, target), target, s=index // 2 % 2)
        for wrong in (index < 600, (index >= 2) & (index < 620))
    )
    gained, lost = 21 / 2002, 3 / 2002
    margin = 1.96 * np.sqrt((gained + lost - (gained - lost) ** 2) / 2002)
    change = own.minus(other)["accuracy"]
    assert ends(change) == pytest.approx((0.009 - margin, 0.009 + margin), abs=1e-4)
    assert own.intervals()["accuracy"]["low"] < other.intervals()["accuracy"]["mean"]


def test_a_real_gap_and_a_real_improvement_are_told_from_zero():
    target, group = np.arange(2000) % 2, np.arange(2000) // 2 % 2
    luck = np.random.default_rng(0).random(2000)
    biased, fair = (
        assessed(np.where(luck < 0.1 + drop * target * group, 1 - target, target), target, s=group)
        for drop in (0.2, 0)
    )
    assert fair.intervals()["tpr_gap"]["low"] == 0
    assert biased.intervals()["tpr_gap"]["low"] > 0.1
    assert fair.minus(biased)["tpr_gap"]["high"] < -0.1
    assert fair.minus(biased)["worst_group_accuracy"]["low"] > 0.1


def test_the_best_of_many_probes_at_chance_is_no_leak():
    generator = np.random.default_rng(0)
    ours = control = 0
    for _ in range(200):
        draws = generator.normal(0, 0.05, size=(12, 1)) + generator.normal(0, 0.05, size=(12, 200))
        draws[:, 0] = draws.mean(1)
        ours += best_probe_bounds([(each, 0.005) for each in draws]).low <= 0
        control += np.quantile(draws.max(0), 0.025) <= 0
    assert ours >= 190 > 150 > control


def test_a_perfect_probe_on_few_rows_is_not_certain():
    bounds = best_probe_bounds([(np.ones(100), 1 / 20)])
    assert bounds.low == pytest.approx(2 * binomtest(40, 40).proportion_ci().low - 1, abs=0.02)
