"""The plan over real Optuna samplers, with each trial's result given by a formula."""

import time
from collections import Counter, deque
from dataclasses import replace

import pytest
from samples import HEAD
from trial_records import record

from cct.analysis.verdicts import unconfirmed
from cct.errors import SweepError
from cct.planning.space import Option, Space
from cct.search.plan import Plan
from cct.spec.loading import load_spec

SPACE = {
    **HEAD,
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
    options = {
        layer: {"gated": Option(True, zb), "per_mask": Option(False, None)}
        for layer, zb in (("wide", spec.space.zb), ("narrow", [1]))
    }
    space = Space(entries=spec.space, options=options, concepts=("a", "b"), searched=searched)
    return Plan(spec, space, list(records), started or time.monotonic())


def result(job):
    mask = ("a",) if job.config.suppress is None else job.config.suppress
    noise = 0.001 * (-1) ** job.replicate * len(mask)
    accuracy = (
        0.5
        + 0.3 * ("a" in mask)
        + 0.0005 * ("b" in mask)
        + 0.1 * (job.config.layer == "wide")
        + noise
    )
    return record(
        job, accuracy=accuracy, **{"leakage/a": 1.0 - 0.9 * (job.config.layer == "narrow")}
    )


def drive(plan, outcome=result, workers=3, most=10**6):
    running = deque()
    while len(plan.records) < most:
        while len(running) < workers and (job := plan.next_job(workers)):
            running.append(job)
        if not running:
            break
        plan.finish(outcome(running.popleft()))
        plan.give_up_if_hopeless()
    return [each.job for each in plan.records if each.job.phase == "search"]


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "random", "grid"])
def test_every_sampler_exhausts_a_finite_space_without_a_repeat(sampler):
    configs = [job.config for job in drive(planned(sampler))]
    assert len(configs) == len(set(configs)) == SIZE


@pytest.mark.parametrize("sampler", ["tpe", "nsga2", "random", "grid"])
def test_a_resumed_plan_repeats_nothing_and_can_raise_the_total(sampler):
    first = planned(sampler, 20)
    drive(first, most=12)
    second = planned(sampler, 30, first.records)
    configs = [job.config for job in drive(second)]
    assert len(configs) == len(set(configs)) == 30
    assert len({each.job.trial_id for each in second.records}) == len(second.records)
    assert not planned(sampler, 30, second.records).has_work()


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_a_resumed_sampler_knows_what_was_learned(sampler):
    def good_share(records):
        total = len(records) + 10
        jobs = drive(planned(sampler, total, records, **CONTINUOUS), workers=1, most=total)[-10:]
        return sum(job.config.layer == "wide" for job in jobs) / 10

    drive(first := planned("random", 96, **CONTINUOUS), most=96)
    assert good_share(first.records) >= 0.8 > good_share([])


def test_parameters_that_do_not_apply_are_null():
    for config in (job.config for job in drive(planned("grid"))):
        assert (config.method is None) == (config.suppress == ())
        assert (config.zb is None) == (config.prototype is None) == (config.method != "gated")
        assert (config.gate_loss is None) == (config.selection == "mask")
        assert config.layer == "wide" or config.zb in (None, 1)


def test_a_concept_that_must_go_is_in_every_mask_but_a_baselines():
    drive(plan := planned("grid", searched=("b",)))
    assert all(("a" in each.suppress) == (each.job.baseline is None) for each in plan.records)


def test_baselines_get_as_many_trials_and_reruns_as_the_search():
    drive(plan := planned("tpe", 15, **CONTINUOUS))
    counts = Counter(
        (each.job.baseline, each.job.replicate > 0)
        for each in plan.records
        if each.job.phase != "confirm"
    )
    assert counts == {
        (arm, rerun): 9 if rerun else 15
        for arm in (None, "no_edit", "target_only")
        for rerun in (False, True)
    }


def test_a_needless_concept_is_dropped_from_the_winner():
    drive(plan := planned("grid", **{"search.finalists": 1}))
    assert plan.standing.finalists(None)[0].suppress == ("a", "b")
    assert plan.standing.winner().suppress == ("a",)


def test_no_edit_is_at_least_the_winner_without_its_edit():
    def unlucky_baseline(job):
        return record(job, accuracy=0.4) if job.baseline else result(job)

    plan = planned("grid")
    drive(plan, unlucky_baseline)
    unedited, run = plan.standing.chosen(["no_edit"])["no_edit"]
    assert (unedited.suppress, run.job.phase) == ((), "confirm")
    assert unedited.value("accuracy") == pytest.approx(0.6)


def test_a_concept_that_the_winner_suppresses_without_that_verdict_earns_a_warning():
    plan = planned("grid")
    drive(plan)
    winner = plan.standing.winner()
    concepts = {name: {"verdict": "unsure", "trials": ["t1"]} for name in "ab"}
    (warning,) = unconfirmed(winner, concepts)
    assert "'a'" in warning
    concepts["a"]["verdict"] = "suppress"
    assert unconfirmed(winner, concepts) == []


def test_suppressing_nothing_may_win():
    plan = planned("random", 6)
    drive(plan, lambda job: record(job, accuracy=0.9 if job.config.suppress == () else 0.8))
    assert plan.standing.winner().suppress == ()


def test_tpe_learns_to_avoid_a_branch_that_always_fails():
    plan = planned("tpe", 60, **CONTINUOUS)
    jobs = drive(
        plan, lambda job: record(job, "failed") if job.config.layer == "wide" else result(job)
    )
    assert sum(job.config.layer == "wide" for job in jobs[20:]) < 12


def test_the_sampler_knows_of_constraints():
    def narrow_share(**overrides):
        jobs = drive(planned("tpe", 60, **CONTINUOUS, **overrides))
        return sum(job.config.layer == "narrow" for job in jobs[20:]) / 40

    assert narrow_share(constraints={"leakage/a": {"max": 0.5}}) > 0.6 > 0.4 > narrow_share()


@pytest.mark.parametrize("sampler", ["tpe", "nsga2"])
def test_several_objectives(sampler):
    drive(plan := planned(sampler, 40, objectives=["accuracy", "leakage/a"], **CONTINUOUS))
    assert {finalist.config.layer for finalist in plan.standing.finalists(None)} == {
        "wide",
        "narrow",
    }


def test_a_search_that_only_fails_stops_early():
    plan = planned("tpe", 500, **CONTINUOUS)
    with pytest.raises(SweepError, match="t00001"):
        drive(plan, lambda job: record(job, "failed"))
    assert len(plan.records) == 10


def test_a_spent_time_budget_ends_tuning_with_the_baselines_level():
    plan = planned(
        "tpe", 500, started=time.monotonic() - 100, **CONTINUOUS, **{"search.time_budget": 50}
    )
    searched = len(drive(plan, workers=7))
    assert 1 <= searched < 10
    assert (
        len(plan.standing.tuned("no_edit")) == len(plan.standing.tuned("target_only")) == searched
    )
    assert plan.standing.winner() is not None


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
def test_no_job_starts_while_another_fits_its_suppressor(sampler):
    plan = planned(sampler, 30)
    fit_of, running, fitted, shared = plan.standing.space.fit_of, deque(), {None}, 0
    while True:
        while len(running) < 4 and (job := plan.next_job(4)):
            if not job.replicate and (fit := fit_of(job.config)) not in fitted:
                assert fit not in [fit_of(other.config) for other in running if not other.replicate]
            running.append(job)
            shared = max(shared, len(plan._sharing))
        if not running:
            break
        plan.finish(result(job := running.popleft()))
        fitted.add(None if job.replicate else fit_of(job.config))
    assert shared > 0
    assert plan.job_that_must_wait() is None
    assert len(plan.standing.tuned(None)) == 30


def test_tpe_opens_with_each_layer_and_then_each_method_at_the_best():
    opening = [job.config for job in drive(planned("tpe", 3, **CONTINUOUS), workers=1)]
    assert {(c.layer, c.method) for c in opening} == {
        ("wide", "gated"),
        ("narrow", "gated"),
        ("wide", "per_mask"),
    }
    assert {config.suppress for config in opening} == {("a", "b")}


def test_tpe_starts_fewer_fits_when_they_are_costly():
    def fits(seconds):
        plan = planned("tpe", 25, **CONTINUOUS, **{"space.zb": {"low": 1, "high": 30}})
        seen = set()

        def timed(job):
            is_new = (fit := plan.standing.space.fit_of(job.config)) not in seen
            seen.add(fit)
            return replace(result(job), seconds=seconds if is_new and job.config.zb else 1)

        return len({(j.config.layer, j.config.zb) for j in drive(plan, timed, 1) if j.config.zb})

    assert fits(100) < fits(1)


def test_a_long_search_keeps_a_short_history_and_still_knows_the_best():
    plan = planned("tpe", 250, **CONTINUOUS, **{"search.baseline_trials": 1})
    jobs = drive(plan)
    assert len(plan._arms[None].sampler._study.trials) < 160
    assert sum(job.config.layer == "wide" for job in jobs[200:]) > 40
