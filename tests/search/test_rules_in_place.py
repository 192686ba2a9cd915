"""The rules that pick the next edit in place and the winner, with results given by a formula."""

import time
from collections import Counter, deque
from dataclasses import replace

import pytest
from trial_records import record

from cct.records.record import Step
from cct.run.time_left import TimeLeft
from cct.search.tradeoffs import nearest
from cct.search.trial_queue import TrialQueue
from cct.spec.loader import load_spec
from cct.workflows.in_place.methods import weight_parameters
from cct.workflows.in_place.workflow import weight_selection
from cct.workflows.in_place.workload import Workload

BANDS = ["blocks:0", "blocks:1", "blocks:0-1"]
WITH_TABLE = "embeddings+blocks:0-1"
WORKLOAD = Workload(splits={"train": 40, "validation": 10, "test": 20}, training=40)


def planned(records=(), **overrides):
    spec = {
        "data": {"kind": "text"},
        "concepts": {"country": "suppress"},
        "space": {
            "transfer": "in_place",
            "method": ["variants", "leace", "merge", "trained"],
            "layer": [*BANDS, WITH_TABLE],
            **{name: each.default for name, each in weight_parameters().items()},
        },
        "methods": {"trained": {"steps": 7}},
        "objectives": "sensitivity",
        "constraints": {"drift": {"max": 0.01}},
        "search": {"trials": 8},
    }
    spec = load_spec(spec, overrides)
    spec.search.baselines = ["original", "random_edit", "fine_tuning"]
    selection = weight_selection(spec, lambda: WORKLOAD, BANDS[-1], WITH_TABLE)
    return TrialQueue(selection, list(records), time.monotonic())


def result(job):
    """Only training helps much. It keeps the bound up to a pull of 10."""
    params = job.recipe.params
    if job.baseline:
        return record(job, sensitivity=1.0, drift=0.0, agreement=1.0)
    pull, scale = params.get("pull", 0.01), params.get("scale", 1)
    removed, drift = scale * pull / (8 + pull), scale**2 * pull / 1000
    return record(job, sensitivity=1 - removed, drift=drift, agreement=1 - 10 * drift)


def drive(queue, outcome=result, workers=2):
    running = deque()
    while True:
        while len(running) < workers and (job := queue.next_job(workers)):
            running.append(job)
        if not running:
            return [each.job for each in queue.records]
        queue.finish(outcome(running.popleft()))


def searched(jobs, *keys):
    return [tuple(map(job.recipe.params.get, keys)) for job in jobs if job.phase == "search"]


def test_two_cheap_edits_come_before_the_two_trainings():
    assert searched(drive(planned(), workers=1), "method", "pull")[:4] == [
        ("merge", None),
        ("variants", None),
        ("trained", 4),
        ("trained", 16),
    ]


@pytest.mark.parametrize("trials", [1, 2])
def test_a_very_short_search_only_trains(trials):
    assert (
        searched(drive(planned(**{"search.trials": trials})), "method") == [("trained",)] * trials
    )


def test_a_third_trial_goes_to_a_cheap_edit_and_a_fourth_to_scaling():
    jobs = drive(planned(**{"search.trials": 4}), workers=1)
    assert searched(jobs, "method", "scale") == [
        ("merge", None),
        *[("trained", None)] * 2,
        ("trained", 0.77),
    ]


@pytest.mark.parametrize(("drift", "band"), [(0.001, WITH_TABLE), (0.008, BANDS[-1])])
def test_the_table_is_trained_only_if_merging_its_tokens_gains_more_than_it_drifts(drift, band):
    def outcome(job):
        is_merge = job.recipe.params.get("method") == "merge"
        return record(job, sensitivity=0.5, drift=drift) if is_merge else result(job)

    trained = searched(drive(planned(), outcome, workers=4), "method", "layer")
    assert {layer for method, layer in trained if method == "trained"} == {band}


@pytest.mark.parametrize("workers", [1, 2, 16])
def test_an_edit_past_the_bound_is_scaled_to_just_inside_it_and_wins(workers):
    jobs = drive(queue := planned(), workers=workers)
    winner = queue.selection.winner()
    assert (winner.recipe.params["pull"], winner.recipe.params["scale"]) == (16, 0.77)
    assert 0.009 < winner.value("drift") <= 0.01
    assert {pull for (pull,) in searched(jobs, "pull")} == {None, 4, 16}
    assert len(searched(jobs)) == 8


@pytest.mark.parametrize("power", [0.8, 1.4])
def test_a_second_scale_meets_the_bound_where_drift_falls_more_slowly_than_the_square(power):
    def outcome(job):
        if job.baseline or job.recipe.params["method"] != "trained":
            return result(job)
        scale = job.recipe.params.get("scale", 1)
        return record(job, sensitivity=1 - 0.8 * scale, drift=0.025 * scale**power)

    queue = planned()
    drive(queue, outcome)
    assert 0.009 < queue.selection.winner().value("drift") <= 0.01


def test_the_last_trial_waits_to_scale_the_best_edit_again():
    """The stronger edit finishes training last, after two trials went to rescaling the weaker."""

    def weak(job):
        full = result(job).metrics
        return record(job, sensitivity=(3 + full["sensitivity"]) / 4, drift=full["drift"] / 10)

    queue, slow = planned(), []
    while (job := queue.next_job(2)) is not None:
        if job.recipe.params.get("pull") == 16:
            slow.append(job)
        else:
            queue.finish(weak(job))
    queue.finish(weak(slow.pop()))
    drive(queue, weak)
    winner = queue.selection.winner().recipe.params
    assert (winner["pull"], winner["scale"]) == (16, 1.5)


def test_an_edit_that_removes_too_much_of_a_kept_concept_is_scaled_down():
    def outcome(job):
        made = result(job)
        return replace(made, metrics=made.metrics | {"meaning_kept": made.metrics["sensitivity"]})

    queue = planned(constraints={"drift": {"max": 1}, "meaning_kept": {"min": 0.7}})
    drive(queue, outcome)
    assert 0.7 <= queue.selection.winner().value("meaning_kept") < 0.72


def test_a_longer_search_trains_again_with_a_pull_nearer_to_the_bound():
    jobs = drive(planned(**{"search.trials": 24}))
    methods = Counter(searched(jobs, "method"))
    assert min(methods["leace",], methods["variants",]) > 3
    pulls = dict.fromkeys(pull for (pull,) in searched(jobs, "pull") if pull)
    assert list(pulls) == pytest.approx([4, 16, 4 * 2.5**0.75])


def test_the_baselines_are_matched_to_the_best_edit():
    jobs = drive(queue := planned())
    best = queue.selection.winner().recipe.params
    *tuned, random = (job.recipe.params for job in jobs[-3:])
    assert random == best | {"is_random": True}
    assert [(each["pull"], each["steps"]) for each in tuned] == [(best["pull"], 7), (2, 7)]
    assert not planned(queue.records).has_work()


def like_an_edit(job):
    is_trained = job.baseline == "fine_tuning"
    return replace(result(replace(job, baseline=None) if is_trained else job), job=job)


def test_fine_tuning_also_tries_a_pull_that_is_low_enough_for_the_bound():
    drive(queue := planned(), like_an_edit)
    best = queue.selection.best_baseline("fine_tuning")
    assert (best.recipe.params["pull"], queue.selection.rule.broken(best)) == (2, [])


def test_fine_tuning_that_breaks_the_bound_is_scaled_down_like_an_edit():
    drive(queue := planned(**{"search.baseline_trials": 1}), like_an_edit)
    best = queue.selection.best_baseline("fine_tuning")
    assert (best.recipe.params["scale"], queue.selection.rule.broken(best)) == (0.77, [])


def test_the_time_left_follows_the_steps_of_a_running_training():
    queue, now = planned(**{"search.trials": 1}), [0.0]
    clock = TimeLeft([queue], now=lambda: now[0])
    queue.finish(result(queue.next_job()))
    name, left = queue.next_job().trial_id, []
    for share in (0.25, 0.5):
        queue.steps[name], now[0] = Step("training", share), 98 * share  # A unit takes a second.
        left.append(clock.seconds())
    baselines, tests = 3 * 10 + 2 * 3.4 * 40, 4 * 20
    assert left == [None, pytest.approx(98 / 2 + baselines + tests)]


def test_the_work_left_counts_a_training_that_was_not_planned():
    queue = planned(**{"search.trials": 3, "space.method": "trained", "space.scale": [1.0]})
    for _ in range(3):
        queue.finish(result(queue.next_job()))
    third = queue.next_job()
    assert third.recipe.params["pull"] not in (4, 16)
    queue.steps[third.trial_id] = Step("training", 0.5)
    baselines, tests = 3 * 10 + 2 * 3.4 * 40, 4 * 20
    assert queue.work()[1] == pytest.approx(98 / 2 + baselines + tests)


@pytest.mark.parametrize(
    ("sensitivity", "error", "is_edited"),
    [(0.79, 0.01, True), (0.81, 0.01, False), (0.7, 0.16, False)],
)
def test_an_edit_wins_only_if_it_clearly_removes_a_fifth(sensitivity, error, is_edited):
    def outcome(job):
        if job.baseline:
            return result(job)
        return replace(
            record(job, sensitivity=sensitivity, drift=0.0), errors={"sensitivity": error}
        )

    drive(queue := planned(**{"search.trials": 2}), outcome)
    assert bool(queue.selection.winner().suppress) == is_edited
    assert bool(nearest(queue.selection)) != is_edited


def test_drift_must_be_a_standard_error_inside_its_bound():
    def with_error(error):
        drive(queue := planned(), lambda job: replace(result(job), errors={"drift": error}))
        return queue.selection.winner().value("drift")

    assert with_error(0.004) <= 0.006 < with_error(0.0) <= 0.01


def test_a_second_objective_decides_among_the_edits_that_tie_on_the_first():
    def outcome(job):
        made = result(job)
        # Trials with other ids are noisy in other resamples, so that all trained edits tie.
        noise = [0.3 * (-1) ** (n >> job.number % 5) for n in range(64)]
        return replace(
            made, resampled={"sensitivity": [made.metrics["sensitivity"] + n for n in noise]}
        )

    def agreement(objectives):
        drive(queue := planned(objectives=objectives), outcome if len(objectives) > 1 else result)
        return queue.selection.winner().value("agreement")

    assert agreement(["sensitivity", "agreement"]) > agreement(["sensitivity"])


def test_only_closed_forms_are_stopped_early():
    drive(queue := planned(**{"search.trials": 24}))
    limits = {
        r.job.recipe.params.get("method"): queue.selection.to_beat(r.job) for r in queue.records
    }
    best = queue.selection.winner().value("sensitivity")
    assert limits == {
        None: None,
        "trained": None,
        "fine_tuning": None,
        "variants": best,
        "leace": best,
        "merge": best,
    }
