"""The race, over real samplers, with each trial's result given by a formula."""

import time
from collections import Counter
from dataclasses import replace

import pytest
from samples import LOANS_SPEC, changed, cli, run_sweep, write_loans, write_spec
from test_trial_queue import CONTINUOUS, drive, planned, result
from trial_records import record

import cct
from cct.search.leaderboard import Leaderboard
from cct.search.race import BASELINE_PATIENCE, BEATEN_PATIENCE, SEARCH_PATIENCE, Race
from cct.search.trial_queue import TrialQueue
from cct.spec.loader import load_spec
from cct.workflows.new_head.search.selection import HeadSelection


def racing(records=(), **settings):
    fixed = planned(trials=40, **CONTINUOUS | settings).selection
    space = replace(fixed.space, races=True)
    spaces = {name: space.for_baseline(name) for name in fixed.policy.spaces}
    board = Leaderboard(replace(fixed.policy, race=Race(), spaces=spaces))
    return TrialQueue(HeadSelection(board, space), list(records), time.monotonic())


def tuned(queue):
    return Counter(each.job.baseline for each in queue.records if not each.job.replicate)


def test_a_race_finds_the_same_winner_with_far_fewer_trials():
    drive(fixed := planned(trials=40, **CONTINUOUS))
    drive(raced := racing())
    winners = [each.selection.winner() for each in (fixed, raced)]
    assert {(each.suppress, each.recipe.layer) for each in winners} == {(("a",), "wide")}
    assert len(raced.records) < len(fixed.records) / 2
    assert len(winners[1].runs) == 3


def test_a_family_that_keeps_gaining_keeps_running():
    def rising(job):
        return record(job, accuracy=0.3 + 0.004 * job.number if job.baseline is None else 0.1)

    drive(queue := racing(), rising, workers=1)
    assert tuned(queue)[None] == 40


def test_gains_within_the_metric_s_own_error_do_not_prolong_the_race():
    def noisy(job):
        rising = record(job, accuracy=0.3 + 0.004 * job.number if job.baseline is None else 0.1)
        return replace(rising, errors={"accuracy": 0.5})

    drive(queue := racing(), noisy, workers=1)
    assert tuned(queue)[None] == 3 + SEARCH_PATIENCE


def test_a_beaten_baseline_stops_sooner_than_one_that_may_win():
    def scores(job):
        return record(job, accuracy=0.3 if job.baseline == "target_only" else 0.9)

    drive(queue := racing(), scores, workers=1)
    assert tuned(queue) == {
        None: 3 + SEARCH_PATIENCE,
        "no_edit": 2 + BASELINE_PATIENCE,
        "target_only": 1 + BEATEN_PATIENCE,
    }
    reruns = Counter(each.job.baseline for each in queue.records if each.job.replicate)
    assert (reruns["target_only"], reruns["no_edit"]) == (3, 5)


def test_a_search_goes_on_while_no_trial_meets_the_constraints():
    drive(queue := racing(constraints={"leakage/a": {"max": 0.01}}))
    assert tuned(queue)[None] == 40


def test_a_finalist_that_was_lucky_in_tuning_loses_on_its_first_fresh_seed():
    def lucky(job):
        if job.recipe.layer == "wide":
            return record(job, accuracy=0.6 if job.replicate else 0.81)
        return record(job, accuracy=0.8)

    drive(queue := racing(**{"space.learning_rate": 0.01}), lucky)
    assert queue.selection.finalists("no_edit").value[0].recipe.layer == "narrow"


@pytest.mark.parametrize("most", [5, 17, 30, 10**6])
def test_a_resumed_race_ends_and_then_has_no_more_work(most):
    drive(first := racing(), most=most)
    drive(second := racing(records=first.records))
    assert second.selection.winner().suppress == ("a",)
    assert not racing(records=second.records).has_work()


@pytest.mark.parametrize(("gain", "fewest", "most"), [(-0.1, 2, 2), (0.1, 6, 40)])
@pytest.mark.slow
def test_concat_is_drawn_again_only_if_it_leads(gain, fewest, most):
    def scores(job):
        accuracy = 0.2 + 0.003 * job.number + (gain * 10) * job.recipe.has_own_network
        return replace(result(job), metrics={"accuracy": accuracy})

    queue = racing(**{"space.transfer": ["source", "concat"]})
    assert fewest <= sum(job.recipe.has_own_network for job in drive(queue, scores, 1)) <= most


@pytest.mark.parametrize(
    ("search", "races"),
    [
        ({}, True),
        ({"trials": 40}, False),
        ({"baseline_trials": 5}, False),
        ({"sampler": "grid"}, False),
        ({"trials": 90, "race": True}, True),
    ],
)
def test_a_spec_that_names_its_budget_keeps_it(search, races):
    assert load_spec("digits", {"search": search}).search.races == races


@pytest.mark.slow
def test_large_data_is_tuned_on_a_sample_and_a_budget_can_follow(tmp_path, monkeypatch):
    monkeypatch.setattr("cct.workflows.new_head.planning.inputs.SAMPLE_ROWS", 200)
    write_loans(tmp_path)
    space = {"method": "leace", "learning_rate": {"low": 0.01, "high": 0.1}, "head_rows": "train"}
    spec = changed(LOANS_SPEC, space=space) | {"search": {"baselines": "no_edit"}}
    path, out = write_spec(tmp_path, spec), tmp_path / "out"
    results = run_sweep(path, out)
    trials = results.trials.set_index("trial_id")
    assert trials["on_sample"].equals(trials["replicate"] == 0)
    assert results.summary["concepts"]["branch"]["verdict"] == "suppress"
    assert results.summary["trials"]["ok"] < 40

    cct.export(out, tmp_path / "stored", trial="t00001")
    assert cli("store", "clean", out).exit_code == 0
    cct.export(out, tmp_path / "retrained", trial="t00001")
    stored, retrained = (
        (tmp_path / n / "model.safetensors").read_bytes() for n in ("stored", "retrained")
    )
    assert stored == retrained

    assert run_sweep(path, out).summary == results.summary
    assert cct.sweep(out / "spec.yaml", out, trials=41).summary["trials"]["ok"] == 41
    assert run_sweep(path, out).spec["search"]["race"] is False
