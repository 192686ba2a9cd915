"""The rules that pick the next edit in place and the winner, with results given by a formula."""

import time
from collections import Counter, deque
from dataclasses import replace

import pytest
from trial_records import record

from cct.search.tradeoffs import nearest
from cct.search.trial_queue import TrialQueue
from cct.spec.loader import load_spec
from cct.workflows.in_place.methods import WEIGHT_METHODS
from cct.workflows.in_place.workflow import weight_selection

BANDS = ["blocks:0", "blocks:1", "blocks:0-1"]


def planned(records=(), **overrides):
    spec = {
        "data": {"kind": "text"},
        "concepts": {"country": "suppress"},
        "space": {
            "transfer": "in_place",
            "method": ["variants", "leace", "trained"],
            "layer": BANDS,
            **{each.parameter.name: each.parameter.default for each in WEIGHT_METHODS.values()},
        },
        "methods": {"trained": {"steps": 7}},
        "objectives": "sensitivity",
        "constraints": {"drift": {"max": 0.01}},
        "search": {"trials": 24},
    }
    spec = load_spec(spec, overrides)
    spec.search.baselines = ["original", "random_edit", "fine_tuning"]
    return TrialQueue(weight_selection(spec, BANDS[-1]), list(records), time.monotonic())


def result(job):
    """Only training helps much. It keeps the bound up to a pull of 10."""
    params = job.recipe.params
    if job.baseline:
        return record(job, sensitivity=1.0, drift=0.0, agreement=1.0)
    pull = params.get("pull", 0.1)
    return record(job, sensitivity=1 / (1 + pull), drift=pull / 1000, agreement=1 - pull / 100)


def drive(queue, outcome=result, workers=2):
    running = deque()
    while True:
        while len(running) < workers and (job := queue.next_job(workers)):
            running.append(job)
        if not running:
            return [each.job for each in queue.records]
        queue.finish(outcome(running.popleft()))


def test_the_original_a_trained_edit_and_each_band_come_first():
    original, trained, *bands = (job.recipe.params for job in drive(planned())[:5])
    assert "method" not in original
    assert (trained["method"], trained["layer"]) == ("trained", BANDS[-1])
    assert [(each["method"], each["layer"]) for each in bands] == [("variants", b) for b in BANDS]


def test_three_edits_are_trained_and_the_later_ones_move_towards_the_bound():
    jobs = [job for job in drive(planned(), workers=1) if job.phase == "search"]
    methods = [job.recipe.params["method"] for job in jobs]
    assert (len({job.recipe for job in jobs}), methods[-2:]) == (24, ["trained"] * 2)
    assert (
        Counter(methods)["trained"] == 3 < min(Counter(methods)[n] for n in ("leace", "variants"))
    )
    pulls = [job.recipe.params["pull"] for job in jobs if "pull" in job.recipe.params]
    assert pulls == pytest.approx([2.5, 2.5 * 4**0.75, 2.5 * 4**0.75 * 1.5])


def test_a_trained_edit_past_the_bound_is_followed_by_a_weaker_one():
    jobs = drive(planned(**{"constraints.drift.max": 0.002}))
    pulls = [
        job.recipe.params["pull"] for job in jobs if job.recipe.params.get("method") == "trained"
    ]
    assert pulls[:2] == pytest.approx([2.5, 1.25])


def test_the_next_trained_edit_waits_for_the_first():
    queue = planned(**{"space.method": "trained"})
    _, first = queue.next_job(4), queue.next_job(4)
    assert queue.next_job(4) is None
    queue.finish(result(first))
    assert queue.next_job(4).recipe.params["pull"] > first.recipe.params["pull"]


def test_the_baselines_are_matched_to_the_best_edit():
    jobs = drive(queue := planned())
    best = queue.selection.winner().recipe.params
    random, *tuned = (job.recipe.params for job in jobs[-3:])
    assert random == best | {"is_random": True}
    assert [(each["pull"], each["steps"]) for each in tuned] == [(best["pull"], 7)] * 2
    assert not planned(queue.records).has_work()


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
    queue = planned()
    drive(queue)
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
    }
