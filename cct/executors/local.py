"""Running trials one after another in this process, without ASHA's early stopping."""

import socket
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from cct.core.errors import SweepError
from cct.executors.attempt import AbandonedError, Attempt
from cct.executors.executor import Assignment, Executor, Report, Work
from cct.executors.runner import Runner
from cct.nn.devices import usable_cards
from cct.spec.schema import ResourceSpec
from cct.storage.store import Store


class LocalExecutor(Executor):
    def started(
        self, resources: ResourceSpec, store: Store, name: str
    ) -> AbstractContextManager[object]:
        self._resources, self._store = resources, store
        return nullcontext()

    def run(self, work: Work) -> None:
        gpu = float(self._resources.gpu != 0 and bool(usable_cards()))
        work.prepare()
        while not work.finished:
            if assignment := work.next_assignment(1):
                assignment = replace(assignment, cpu=self._resources.cpu, gpu=gpu)
                report = self._attempt(assignment, work.runners[assignment.sweep])
                if report.kind == "broken_card":
                    raise SweepError(
                        f"The GPU failed ({report.record.error}), and this process cannot use it "
                        "again. Restart Python to go on. No finished trial is lost."
                    )
                work.finish(assignment, report)
            work.tick()

    def _attempt(self, assignment: Assignment, runner: Runner) -> Report:
        attempt = Attempt(assignment, runner, socket.gethostname())

        def at_epoch(_rung: Report | None) -> None:
            if attempt.seconds_left() == 0:
                raise AbandonedError

        try:
            return attempt.run(self._store, at_epoch)
        except AbandonedError:
            return attempt.overdue()
