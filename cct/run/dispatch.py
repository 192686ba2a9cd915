"""Handing the sweeps' jobs to an executor, and recording the results."""

from collections.abc import Callable

from cct.core.errors import SweepError
from cct.executors.executor import Assignment, Report
from cct.executors.runner import Runner
from cct.records.record import Job, Step
from cct.run.state import SweepState

Chore = Callable[[], None]


def _check_store(report: Report) -> None:
    if report.kind == "store_trouble":
        raise SweepError(
            f"The stage store failed on {report.record.node}: {report.record.error}. Mend that, "
            "and run the same command to go on. No finished trial is lost."
        )


class Dispatcher:
    """Gives an executor the trials of all sweeps, and then the jobs that prepare test scores."""

    def __init__(self, sweeps: list[SweepState], prepare: Callable[[], list[Chore]]) -> None:
        """`prepare` stores the sweeps' inputs, and returns functions to call periodically."""
        self.runners: list[Runner] = []
        self._sweeps = sweeps
        self._prepare = prepare
        self._chores: list[Chore] = []
        self._unfinished = list(range(len(sweeps)))
        self._for_tests: list[Assignment] = []
        self._open_tests = 0

    @property
    def finished(self) -> bool:
        return not (self._unfinished or self._open_tests)

    def prepare(self) -> None:
        self._chores = self._prepare()
        self.runners = [sweep.evaluator.runner for sweep in self._sweeps]

    def tick(self) -> None:
        for chore in self._chores:
            chore()

    def note(self, assignment: Assignment, step: Step) -> None:
        if assignment.test_rows is None:
            self._sweeps[assignment.sweep].queue.steps[assignment.job.trial_id] = step

    def _assigned(self, position: int, job: Job) -> Assignment:
        queue = self._sweeps[position].queue
        effort = queue.policy.effort
        return Assignment(
            sweep=position,
            job=job,
            time_limit=effort.trial_time_limit,
            may_stop_early=effort.early_stopping == "asha" and not job.replicate,
            to_beat=queue.selection.to_beat(job),
        )

    def _end_trials(self, position: int) -> None:
        self._unfinished.remove(position)
        sweep = self._sweeps[position]
        if sweep.queue.failure():
            return
        runs = [run for _, run in sweep.queue.selection.chosen().values()]
        for job, rows in sweep.evaluator.work_ahead(runs):
            self._for_tests.append(Assignment(sweep=position, job=job, test_rows=rows))
            self._open_tests += 1

    def next_assignment(self, slots: int) -> Assignment | None:
        for position in list(self._unfinished):
            queue = self._sweeps[position].queue
            if job := queue.next_job(slots):
                return self._assigned(position, job)
            if queue.is_idle:
                self._end_trials(position)
        if self._for_tests:
            return self._for_tests.pop(0)
        waiting = ((n, self._sweeps[n].queue.job_that_must_wait()) for n in self._unfinished)
        return next((self._assigned(position, job) for position, job in waiting if job), None)

    def finish(self, assignment: Assignment, report: Report) -> None:
        sweep = self._sweeps[assignment.sweep]
        if assignment.test_rows is not None:
            self._open_tests -= 1  # If this job failed, the driver does its work later.
            return
        _check_store(report)
        sweep.recorder.add(report.record, report.curves)
        sweep.queue.finish(report.record)
        if sweep.queue.failure() and assignment.sweep in self._unfinished:
            self._unfinished.remove(assignment.sweep)
            sweep.failure = sweep.queue.failure()
