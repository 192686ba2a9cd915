from dataclasses import replace

import pytest
from scipy.stats import ttest_rel
from trial_records import candidate

from cct.search.candidates import Candidate, Difference, paired_difference
from cct.search.winner import WinnerRule, pareto_front
from cct.spec.loader import load_spec
from cct.spec.schema import Bound
from cct.workflows.new_head.plan import winner_rule
from cct.workflows.new_head.search.verdicts import verdict_of

ONE = WinnerRule(objectives=("accuracy",))
TWO = WinnerRule(objectives=("accuracy", "leakage"))
LEAKS_LITTLE = {"leakage/a": Bound(max=0.2)}
MUST_GO = replace(TWO, aims=LEAKS_LITTLE, compromise=TWO.objectives)


def test_a_difference_over_seeds_alone_is_the_paired_t_interval():
    first, second = [0.91, 0.85, 0.80], [0.88, 0.84, 0.75]
    found = paired_difference(candidate(first), candidate(second), "accuracy")
    assert found.interval() == pytest.approx(tuple(ttest_rel(first, second).confidence_interval()))


def test_row_noise_counts_unless_the_two_share_it():
    noisy = candidate([0.9, 0.9], spread=0.03)
    apart, together = (
        paired_difference(noisy, candidate([0.8, 0.8], spread=s), "accuracy") for s in (0, 0.03)
    )
    assert (apart.standard_error, together.standard_error) == pytest.approx((0.03, 0), abs=1e-3)


@pytest.mark.parametrize(("spread", "simpler_wins"), [(0.02, True), (0.005, False)])
def test_within_one_standard_error_the_one_that_suppresses_least_wins(spread, simpler_wins):
    best, simpler = (
        candidate([0.90, 0.90], suppress=("a", "b"), spread=spread),
        candidate([0.89, 0.89]),
    )
    assert ONE.choose([best, simpler]) is (simpler if simpler_wins else best)


def test_the_second_objective_decides_among_the_close_before_the_size_of_the_mask():
    best = candidate([0.90, 0.90], 0.5, spread=0.02)
    close, far = candidate([0.89, 0.89], 0.3, ("a", "b")), candidate([0.80, 0.80], 0.0)
    assert TWO.choose([best, close, far]) is close


def test_collapsed_and_infeasible_finalists_never_win():
    rule = WinnerRule(objectives=("accuracy",), constraints={"leakage": Bound(max=0.1)})
    out = [candidate(0.99, collapsed=True), candidate(0.95, 0.11)]
    assert rule.choose([*out, fine := candidate(0.6, 0.1)]) is fine
    assert rule.choose(out) is None


def test_a_concept_that_must_go_sets_leaky_trials_aside():
    leaky, clean = candidate(0.95, 0.21), candidate(0.70, 0.19)
    assert (MUST_GO.choose([leaky, clean]), TWO.choose([leaky, clean])) == (clean, leaky)
    assert MUST_GO.ranked([leaky, clean], 2) == [clean]


def test_when_all_leak_the_knee_wins():
    front = [
        candidate(0.90, 0.9),
        candidate(0.88, 0.4),
        candidate(0.70, 0.35),
        candidate(0.60, 0.3),
    ]
    assert MUST_GO.choose(front) is MUST_GO.ranked(front, 1)[0] is front[1]
    assert MUST_GO.missed_aims(front[1]) == ["leakage/a"]


def test_a_constraint_on_leakage_replaces_the_soft_bound():
    spec = {
        "data": {"kind": "digits"},
        "concepts": {"colour": "suppress"},
        "objectives": "accuracy",
    }
    assert winner_rule(load_spec(spec)).aims == {"leakage/colour": Bound(max=0.2)}
    assert winner_rule(load_spec(spec, {"constraints.leakage.max": 0.5})).aims == {}


def test_the_front_holds_what_nothing_dominates():
    points = [candidate(0.8, 0.1), candidate(0.9, 0.5), candidate(0.8, 0.2), candidate(0.7, 0.6)]
    assert pareto_front(points, TWO.objectives) == [points[1], points[0]]


def test_finalists_differ_in_their_edit():
    trials = [
        candidate(0.9),
        candidate(0.89),
        candidate(0.8, layer="two"),
        candidate(0.7, layer="three"),
    ]
    assert ONE.ranked(trials, 2) == [trials[0], trials[2]]


@pytest.mark.parametrize(
    ("mean", "error", "verdict"),
    [
        (0.3, 0.05, "suppress"),
        (-0.3, 0.05, "keep"),
        (0.005, 0.001, "no_effect"),
        (0.05, 0.05, "unsure"),
    ],
)
def test_verdicts(mean, error, verdict):
    assert verdict_of(Difference(mean, error, 1000)) == verdict


def test_rounding_does_not_put_a_model_over_its_bound():
    at_the_bound, clean = candidate(0.9, leakage=0.20000000000000018), candidate(0.8, leakage=0.1)
    over = candidate(0.95, leakage=0.2001)
    for bounds in ({"aims": LEAKS_LITTLE}, {"constraints": {"leakage": Bound(max=0.2)}}):
        rule = WinnerRule(objectives=("accuracy",), **bounds)
        assert rule.ranked([over, clean, at_the_bound], 1) == [at_the_bound]
        assert rule.choose([over, clean, at_the_bound]) is at_the_bound


def with_error(each, error):
    return Candidate(tuple(replace(run, errors={"leakage/a": error}) for run in each.runs))


def test_a_far_better_trial_at_the_edge_of_a_bound_is_worth_a_rerun():
    safe, edge, far = (
        with_error(candidate(accuracy, leakage), 0.03)
        for accuracy, leakage in ((0.7, 0.1), (0.8, 0.22), (0.9, 0.3))
    )
    assert MUST_GO.at_the_edge([safe, edge, far]) is edge
    assert MUST_GO.at_the_edge([safe, far]) is None


def test_among_the_close_one_that_will_keep_its_bound_wins():
    rule = WinnerRule(objectives=("accuracy",), aims=LEAKS_LITTLE)
    risky = with_error(candidate([0.90, 0.90], 0.19, spread=0.02), 0.03)
    safe = with_error(candidate([0.89, 0.89], 0.15), 0.03)
    assert rule.choose([risky, safe]) is safe
    assert rule.choose([certain := with_error(risky, 0.001), safe]) is certain


def test_a_finalist_wins_only_by_a_run_whose_exported_model_meets_the_bound():
    rule = WinnerRule(objectives=("accuracy",), constraints={"accuracy": Bound(min=0.8)})

    def with_own_rows(*figures):
        runs = zip(candidate([0.9, 0.9]).runs, figures, strict=True)
        return Candidate(tuple(replace(run, own_rows={"accuracy": each}) for run, each in runs))

    assert not rule.is_feasible(with_own_rows(0.7, 0.79))
    assert rule.is_feasible(mixed := with_own_rows(0.7, 0.81))
    assert rule.most_within(mixed.runs) is mixed.runs[1]
