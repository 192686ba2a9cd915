"""The queue over real Optuna samplers, with each trial's result given by a formula."""

import time
from collections import Counter, deque
from dataclasses import replace
from types import SimpleNamespace

import pytest
from recipes import HEAD
from trial_records import record

from cct.core.errors import SweepError
from cct.core.parameters import PARAMETERS
from cct.records.record import Job
from cct.run.time_left import TEST_TRIALS, TimeLeft
from cct.search.trial_queue import TrialQueue
from cct.spec.loader import load_spec
from cct.workflows.new_head.plan import head_selection
from cct.workflows.new_head.planning.training import FIXED
from cct.workflows.new_head.search.space import HeadSpace
from cct.workflows.new_head.search.verdicts import unconfirmed
from cct.workflows.new_head.trial.recipe import HeadRecipe

SPACE = {
    **HEAD,
    **FIXED,
    "method": ["gated", "per_mask"],
    "layer": ["wide", "narrow"],
    "selection": ["mask", "gumbel"],
    "gate_loss": "held_out",
    "gate_every": 5,
    "gate_epochs": 2,
    "prototype": ["mean", "zero"],
    "zb": {"low": 1, "high": 3},
    "transfer": "source",
}
# A layer's configurations: no edit, 3 masks for each method setting, and gates for each gated one.
SIZE = (1 + 3 * (6 + 1) + 6) + (1 + 3 * (2 + 1) + 2)
CONTINUOUS = {"space.learning_rate": {"low": 1e-3, "high": 1.0, "log": True}}


def planned(sampler="tpe", trials=100, records=(), searched=("a", "b"), started=None, **overrides):
    raw = {
        "data": {"kind": "digits"},
        "concepts": {"a": "search", "b": "search"},
        "space": SPACE,
        "objectives": "accuracy",
    }
    spec = load_spec(
        raw,
        {
            "search.sampler": sampler,
            "search.trials": trials,
            "search.baselines": "target_only",
            **overrides,
        },
    )
    methods = {
        layer: {"gated": {"prototype": spec.space["prototype"], "zb": zb}, "per_mask": {}}
        for layer, zb in (("wide", spec.space["zb"]), ("narrow", [1]))
    }
    space = HeadSpace(
        parameters=PARAMETERS,
        domains=spec.space,
        methods=methods,
        concepts=("a", "b"),
        searched=searched,
        metric="accuracy",
    )
    return TrialQueue(head_selection(spec, space), list(records), started or time.monotonic())


def result(job):
    mask = ("a",) if job.recipe.chooses_concepts else job.recipe.suppress
    noise = 0.001 * (-1) ** job.replicate * len(mask)
    accuracy = (
        0.5
        + 0.3 * ("a" in mask)
        + 0.0005 * ("b" in mask)
        + 0.1 * (job.recipe.layer == "wide")
        + noise
    )
    return record(
        job, accuracy=accuracy, **{"leakage/a": 1.0 - 0.9 * (job.recipe.layer == "narrow")}
    )


def drive(queue, outcome=result, workers=3, most=10**6):
    running = deque()
    while len(queue.records) < most:
        while len(running) < workers and (job := queue.next_job(workers)):
            running.append(job)
        if not running:
            break
        queue.finish(outcome(running.popleft()))
        if failure := queue.failure():
            raise failure
    return [each.job for each in queue.records if each.job.phase == "search"]


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "random", "grid"])
@pytest.mark.slow
def test_every_sampler_exhausts_a_finite_space_without_a_repeat(sampler):
    configs = [job.recipe for job in drive(planned(sampler))]
    assert len(configs) == len(set(configs)) == SIZE


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "random", "grid"])
@pytest.mark.slow
def test_a_resumed_queue_repeats_nothing_and_can_raise_the_total(sampler):
    first = planned(sampler, 20)
    drive(first, most=12)
    second = planned(sampler, 30, first.records)
    configs = [job.recipe for job in drive(second)]
    assert len(configs) == len(set(configs)) == 30
    assert len({each.job.trial_id for each in second.records}) == len(second.records)
    assert not planned(sampler, 30, second.records).has_work()


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_a_resumed_sampler_knows_what_was_learned(sampler):
    def good_share(records):
        total = len(records) + 10
        jobs = drive(planned(sampler, total, records, **CONTINUOUS), workers=1, most=total)[-10:]
        return sum(job.recipe.layer == "wide" for job in jobs) / 10

    drive(first := planned("random", 96, **CONTINUOUS), most=96)
    assert good_share(first.records) >= 0.8 > good_share([])


def test_parameters_that_do_not_apply_are_null():
    for job in drive(planned("grid")):
        config = SimpleNamespace(**job.recipe.to_json())
        assert (config.method is None) == (config.suppress == [])
        assert (config.zb is None) == (config.prototype is None) == (config.method != "gated")
        assert (config.gate_loss is None) == (config.selection == "mask")
        assert config.layer == "wide" or config.zb in (None, 1)


def test_a_concept_that_must_go_is_in_every_mask_but_a_baselines():
    drive(queue := planned("grid", searched=("b",)))
    assert all(("a" in each.suppress) == (each.job.baseline is None) for each in queue.records)


def test_baselines_get_as_many_trials_and_reruns_as_the_search():
    drive(queue := planned("tpe", 15, **CONTINUOUS))
    counts = Counter(
        (each.job.baseline, each.job.replicate > 0)
        for each in queue.records
        if each.job.phase != "confirm"
    )
    assert counts == {
        (arm, rerun): 9 if rerun else 15
        for arm in (None, "no_edit", "target_only")
        for rerun in (False, True)
    }


def test_a_needless_concept_is_dropped_from_the_winner():
    drive(queue := planned("grid", **{"search.finalists": 1}))
    assert queue.selection.finalists(None).value[0].suppress == ("a", "b")
    assert queue.selection.winner().suppress == ("a",)


def test_no_edit_is_at_least_the_winner_without_its_edit():
    def unlucky_baseline(job):
        return record(job, accuracy=0.4) if job.baseline else result(job)

    queue = planned("grid")
    drive(queue, unlucky_baseline)
    unedited, run = queue.selection.chosen()["no_edit"]
    assert (unedited.suppress, run.job.phase) == ((), "confirm")
    assert unedited.value("accuracy") == pytest.approx(0.6)


def test_a_concept_that_the_winner_suppresses_without_that_verdict_earns_a_warning():
    queue = planned("grid")
    drive(queue)
    winner = queue.selection.winner()
    concepts = {name: {"verdict": "unsure", "trials": ["t1"]} for name in "ab"}
    (warning,) = unconfirmed(winner, concepts)
    assert "'a'" in warning
    concepts["a"]["verdict"] = "suppress"
    assert unconfirmed(winner, concepts) == []


def test_suppressing_nothing_may_win():
    queue = planned("random", 6)
    drive(queue, lambda job: record(job, accuracy=0.9 if job.recipe.edit is None else 0.8))
    assert queue.selection.winner().suppress == ()


def test_tpe_learns_to_avoid_a_branch_that_always_fails():
    queue = planned("tpe", 60, **CONTINUOUS)
    jobs = drive(
        queue, lambda job: record(job, "failed") if job.recipe.layer == "wide" else result(job)
    )
    assert sum(job.recipe.layer == "wide" for job in jobs[20:]) < 12


@pytest.mark.slow
def test_the_sampler_knows_of_constraints():
    def narrow_share(**overrides):
        jobs = drive(planned("tpe", 60, **CONTINUOUS, **overrides))
        return sum(job.recipe.layer == "narrow" for job in jobs[20:]) / 40

    assert narrow_share(constraints={"leakage/a": {"max": 0.5}}) > 0.6 > 0.4 > narrow_share()


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_several_objectives(sampler):
    drive(queue := planned(sampler, 40, objectives=["accuracy", "leakage/a"], **CONTINUOUS))
    assert {finalist.recipe.layer for finalist in queue.selection.finalists(None).value} == {
        "wide",
        "narrow",
    }


def test_a_search_that_only_fails_stops_early():
    queue = planned("tpe", 500, **CONTINUOUS)
    with pytest.raises(SweepError, match="t00001"):
        drive(queue, lambda job: record(job, "failed"))
    assert len(queue.records) == 10


def test_a_spent_time_budget_ends_tuning_with_the_baselines_level():
    queue = planned(
        "tpe", 500, started=time.monotonic() - 100, **CONTINUOUS, **{"search.time_budget": 50}
    )
    searched = len(drive(queue, workers=7))
    assert 1 <= searched < 10
    assert len(queue.board.tuned("no_edit")) == len(queue.board.tuned("target_only")) == searched
    assert queue.selection.winner() is not None


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_no_job_starts_while_another_fits_its_suppressor(sampler):
    queue = planned(sampler, 30)
    fit_of, running, fitted, shared = HeadRecipe.fit, deque(), {None}, 0
    while True:
        while len(running) < 4 and (job := queue.next_job(4)):
            if not job.replicate and (fit := fit_of(job.recipe)) not in fitted:
                assert fit not in [fit_of(other.recipe) for other in running if not other.replicate]
            running.append(job)
            shared = max(shared, len(queue._shared))
        if not running:
            break
        queue.finish(result(job := running.popleft()))
        fitted.add(None if job.replicate else fit_of(job.recipe))
    assert shared > 0
    assert queue.job_that_must_wait() is None
    assert len(queue.board.tuned(None)) == 30


def test_tpe_opens_with_each_layer_and_then_each_method_at_the_best():
    opening = [job.recipe for job in drive(planned("tpe", 3, **CONTINUOUS), workers=1)]
    assert {(c.layer, c.params["method"]) for c in opening} == {
        ("wide", "gated"),
        ("narrow", "gated"),
        ("wide", "per_mask"),
    }
    assert {config.suppress for config in opening} == {("a", "b")}


def test_after_its_opening_tpe_gives_every_third_trial_the_best_edit_with_another_head():
    queue = planned("tpe", 24, **CONTINUOUS, **{"search.race": False})
    jobs = drive(queue, workers=1)
    scores = [result(job).metrics["accuracy"] for job in jobs]
    for place in range(5, len(jobs), 3):
        best, tried = jobs[scores.index(max(scores[:place]))].recipe, jobs[place].recipe
        assert (tried.layer, tried.edit) == (best.layer, best.edit)
        assert tried.params["learning_rate"] != best.params["learning_rate"]
    assert len(jobs) == 24


@pytest.mark.slow
def test_a_long_search_keeps_a_short_history_and_still_knows_the_best():
    queue = planned("tpe", 250, **CONTINUOUS, **{"search.baseline_trials": 1})
    jobs = drive(queue)
    assert len(queue._tunings[None].sampler._study.trials) < 160
    assert sum(job.recipe.layer == "wide" for job in jobs[200:]) > 40


def test_a_range_is_not_exhausted_when_the_sampler_settles_on_trees():
    space = {"head": ["trees", "mlp"], "trees": 10, "leaves": 8, "layer": "wide", **CONTINUOUS}
    settings = {f"space.{key.removeprefix('space.')}": value for key, value in space.items()}
    sampler = planned(**settings)._tunings["no_edit"].sampler
    for number in range(30):
        recipe, draws = sampler.ask()
        job = Job(
            trial_id=f"t{number}",
            phase="baseline",
            baseline="no_edit",
            replicate=0,
            recipe=recipe,
            draws=draws,
        )
        sampler.tell(record(job, accuracy=0.9 if recipe.head.name == "trees" else 0.5))
    assert not sampler.exhausted


@pytest.mark.parametrize(("highest", "weighted"), [(3.0, 1.0), (0.1, 1e-3)])
def test_weighted_heads_open_with_a_strong_penalty_if_the_space_has_one(highest, weighted):
    space = {
        "space.weighting": ["none", "groups"],
        "space.weight_decay": {"low": 1e-6 / highest, "high": highest, "log": True},
    }
    decays = {"none": [], "groups": []}
    for job in drive(planned("tpe", 7, **space), workers=1):
        decays[job.recipe.params["weighting"]].append(job.recipe.params["weight_decay"])
    assert decays["none"][:3] == pytest.approx([1e-3] * 3)
    assert decays["groups"][:2] == pytest.approx([weighted] * 2)


def a_second_each(job):
    return replace(result(job), seconds=1.0)


def seconds_left(*queues, most):
    """Two workers take a second for each of the first queue's trials, up to `most` of them."""
    clock = TimeLeft(list(queues), now=lambda: len(queues[0].records) / 2)
    drive(queues[0], a_second_each, most=most)
    return clock.seconds()


def test_the_time_left_is_that_of_the_trials_to_come_and_of_their_tests():
    drive(whole := planned("random", 20), a_second_each)
    to_come, tests = len(whole.records) - 10, 3 * TEST_TRIALS
    assert seconds_left(planned("random", 20), most=10) == pytest.approx(
        (to_come + tests) / 2, rel=0.1
    )


def test_the_time_left_counts_a_matrix_s_sweeps_that_have_not_begun():
    alone = seconds_left(planned("random", 20), most=10)
    assert seconds_left(planned("random", 20), planned("random", 20), most=10) >= 2 * alone


@pytest.mark.parametrize("most", [0, 10**6])
def test_no_time_left_is_shown_before_the_first_trial_or_after_the_last(most):
    assert seconds_left(planned("random", 20), most=most) is None
