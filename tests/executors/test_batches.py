"""Short trials go to workers in batches, and a worker whose card has failed is replaced."""

from types import SimpleNamespace

import pytest
from recipes import HEAD, recipe
from samples import LOANS_SPEC, ROOT, changed, write_loans, write_spec
from trial_records import record

import cct
from cct.executors.executor import Assignment, Report
from cct.executors.ray.slots import Slots, batch_size
from cct.records.record import Job

TROUBLESOME = f"python:{ROOT}/tests/support/user_code/methods.py:Troublesome"


def slots_with(count, workers, **options):
    jobs = [
        Job(trial_id=f"t{n}", phase="search", baseline=None, replicate=0, recipe=recipe(**HEAD))
        for n in range(count)
    ]
    waiting, done = [Assignment(sweep=0, job=job, **options) for job in jobs], []
    work = SimpleNamespace(
        runners=[None],
        next_assignment=lambda _: waiting.pop() if waiting else None,
        finish=lambda assignment, _: done.append(assignment.job.trial_id),
    )
    return Slots(work, SimpleNamespace(slots=lambda: workers, gpu=0, cpu=1)), done


def sizes_until_done(slots, workers):
    running, sizes = [], []
    while True:
        while batch := slots.next_batch():
            running.append(batch)
            sizes.append(len(batch.assignments))
        assert len(running) <= workers
        if not running:
            return sizes
        for each in running.pop(0).assignments:
            slots.finish(each, Report("finished", record(each.job)))


def test_batches_grow_with_the_workers_and_shrink_with_a_trials_length():
    assert [batch_size(*each) for each in ((2, 0.3), (100, 0.3), (100, 60), (100, None))] == [
        1,
        33,
        1,
        1,
    ]


def test_every_trial_runs_once_and_the_last_are_shared_out():
    slots, done = slots_with(3000, 10)
    sizes = sizes_until_done(slots, 10)
    assert len(done) == len(set(done)) == 3000
    assert (sizes[:10], max(sizes), sizes[-5:]) == ([1] * 10, 64, [1] * 5)


def test_a_trial_with_a_time_limit_goes_alone():
    assert set(sizes_until_done(slots_with(100, 10, time_limit=5)[0], 10)) == {1}


@pytest.mark.slow
@pytest.mark.ray
def test_batches_go_on_in_a_new_worker_after_a_card_has_failed(tmp_path, monkeypatch):
    monkeypatch.setattr("cct.executors.ray.slots.batch_size", lambda *_: 4)
    write_loans(tmp_path)
    trouble = {"trouble": "card", "on": "branch", "times": 1, "log": str(tmp_path / "fits")}
    spec = changed(
        LOANS_SPEC,
        space={"method": TROUBLESOME},
        methods={TROUBLESOME: trouble},
        search={"reruns": 0, "baselines": "no_edit"},
        resources={"workers": 1},
    )
    trials = cct.sweep(write_spec(tmp_path, spec), tmp_path / "out").trials
    assert trials["status"].tolist() == ["ok"] * 10
    fits = [line.split() for line in (tmp_path / "fits").read_text().splitlines()]
    assert len({process for mask, process, _ in fits if mask == "branch"}) == 2
