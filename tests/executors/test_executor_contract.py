"""What holds for both executors."""

from dataclasses import replace

import pytest
from recipes import HEAD
from samples import LOANS_SPEC, ROOT, Bench, comparable, sweep_here, write_loans

import cct
from cct.executors.executor import Assignment
from cct.executors.local import LocalExecutor
from cct.executors.ray.ray_executor import RayExecutor
from cct.records.record import Job
from cct.spec.schema import ResourceSpec
from cct.workflows.new_head.trial.runner import HeadRunner
from cct.workflows.new_head.trial.trial import run_trial

pytestmark = pytest.mark.slow

TROUBLESOME = f"python:{ROOT}/tests/support/user_code/methods.py:Troublesome"


class ListedWork:
    """Hands out one assignment at a time, and keeps the reports."""

    def __init__(self, runners, assignments):
        self.runners, self.waiting, self.count = runners, list(assignments), len(assignments)
        self.reports, self.ticks, self.steps = {}, 0, []

    @property
    def finished(self):
        return len(self.reports) == self.count

    def prepare(self):
        assert not self.reports

    def next_assignment(self, slots):
        is_idle = len(self.reports) + len(self.waiting) == self.count
        return self.waiting.pop(0) if self.waiting and is_idle else None

    def finish(self, assignment, report):
        assert assignment.job.trial_id not in self.reports
        self.reports[assignment.job.trial_id] = report

    def note(self, assignment, step):
        self.steps.append(step)

    def tick(self):
        self.ticks += 1


@pytest.fixture(
    scope="module", params=[LocalExecutor, lambda: RayExecutor(None)], ids=["local", "ray"]
)
def done(request, tmp_path_factory):
    write_loans(folder := tmp_path_factory.mktemp("executor"))
    spec = LOANS_SPEC | {"space": {**HEAD, "method": TROUBLESOME}}
    bench = Bench(folder, spec | {"methods": {TROUBLESOME: {"trouble": "raise", "on": "channel"}}})

    def assigned(name, mask=("branch",), head=None, **options):
        recipe = bench.recipe(mask, zb=None, prototype=None, **head or {})
        job = Job(trial_id=name, phase="search", baseline=None, replicate=0, recipe=recipe)
        return Assignment(job=job, **{"sweep": 0, **options})

    assignments = [
        assigned("plain"),
        assigned("raising", ("channel",)),
        assigned(
            "endless",
            head={"epochs": 10**6},
            time_limit=0.5 if request.param is LocalExecutor else 8,
        ),
        assigned("other sweep", sweep=1),
        assigned("audit", test_rows=bench.staged.test),
    ]
    work, executor = (
        ListedWork([HeadRunner(bench.task), HeadRunner(replace(bench.task, seed=1))], assignments),
        request.param(),
    )
    with executor.started(ResourceSpec(gpu=0), bench.store, "contract"):
        executor.run(work)
    return bench, work


def test_a_trial_reports_what_it_gives_in_this_process(done):
    bench, work = done
    record, other = (work.reports[name].record for name in ("plain", "other sweep"))
    assert (
        record.metrics["accuracy"]
        == run_trial(bench.trial(record.job.recipe)).scores["accuracy"][0]
    )
    assert (other.status, other.stages == record.stages) == ("ok", False)
    assert any(name == "target/train_loss" for name, _, _ in work.reports["plain"].curves)
    assert work.ticks > 0


def test_a_failing_or_overdue_trial_is_reported_and_the_rest_go_on(done):
    raising, endless = (done[1].reports[name].record for name in ("raising", "endless"))
    assert (raising.status, endless.status) == ("failed", "failed")
    assert "out of order" in raising.error
    assert "time limit" in endless.error


def test_a_long_trial_on_ray_tells_how_far_it_is(done, request):
    epochs = [step for step in done[1].steps if step.text.startswith("at epoch")]
    assert bool(epochs) == (request.node.callspec.id == "ray")


def test_an_audit_only_fills_the_store(done):
    bench, work = done
    assert (work.reports["audit"].record.status, work.reports["audit"].record.metrics) == ("ok", {})
    assert len(list(bench.store.folder.glob("leakage/*.safetensors"))) == 3


def test_the_same_grid_gives_the_same_records(loans_sweep, tmp_path):
    write_loans(tmp_path)
    local, on_ray = sweep_here(tmp_path, LOANS_SPEC), cct.load_results(loans_sweep[0] / "out")
    assert comparable(local.trials) == comparable(on_ray.trials)
    assert local.summary["winner"]["test"] == on_ray.summary["winner"]["test"]
