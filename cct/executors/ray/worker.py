"""The Ray Tune trainable. A trial runs in a thread, so that it can be stopped or timed out."""

import queue
import socket
import threading
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from cct.core import memory
from cct.executors.attempt import AbandonedError, Attempt
from cct.executors.executor import Assignment, Report
from cct.executors.ray.cluster_store import StoreAccess
from cct.executors.ray.slots import Batch

GRACE_SECONDS = 5.0
"""A stopped trial gets this long to finish its epoch, which saves restarting its worker."""

LARGE_TRIAL_SECONDS = 1.0
"""Freed memory is returned to the system after trials longer than this. Short ones use little."""
PROGRESS_SECONDS = 3.0
"""A running trial reports its progress at this interval. Each report costs some milliseconds."""


class EndWorkerError(RuntimeError):
    """Ends a worker whose trial does not return, or whose CUDA context is dead."""


class TrialWorker(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        batch: Batch = config["batch"]
        return tune.PlacementGroupFactory(
            [{"CPU": batch.cpu, **({"GPU": batch.gpu} if batch.gpu else {})}]
        )

    def setup(self, config: dict[str, Any], access: StoreAccess) -> None:  # type: ignore[override]
        self._store = access.open()
        self._node = f"{socket.gethostname()}/{ray.get_runtime_context().get_node_id()[:8]}"
        self._thread: threading.Thread | None = None
        self._must_end = self._is_at_rung = False
        memory.freeze_objects()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return self._abandon()

    def cleanup(self) -> None:
        self._abandon(patience=0)

    def _abandon(self, patience: float = GRACE_SECONDS) -> bool:
        """Stop the running trial, and return whether the worker is free again."""
        if self._thread is not None:
            self._abandoned.set()
            self._go_on.release()
            self._thread.join(patience)
            if self._thread.is_alive():
                return False
        self._thread = None
        return True

    def _begin(self, assignment: Assignment) -> None:
        self._attempt = Attempt(
            assignment, self.config["batch"].runners[assignment.sweep], self._node
        )
        self._reports: queue.SimpleQueue[Report] = queue.SimpleQueue()
        self._abandoned = threading.Event()
        self._go_on = threading.Semaphore(0)

        def at_epoch(report: Report | None) -> None:
            if report is not None:
                self._reports.put(report)
                self._go_on.acquire()
            if self._abandoned.is_set():
                raise AbandonedError

        def work() -> None:
            with suppress(AbandonedError):
                self._reports.put(self._attempt.run(self._store, at_epoch))

        self._thread = threading.Thread(target=work, daemon=True)
        self._thread.start()

    def _next_report(self, assignment: Assignment) -> Report | None:
        """Wait for the trial's next report, or return None if it is time to show its progress."""
        if self._thread is None:
            self._begin(assignment)
        elif self._is_at_rung:
            self._go_on.release()
        limit, self._is_at_rung = self._attempt.seconds_left(), False
        is_alone = len(self.config["batch"].assignments) == 1
        shows_progress = is_alone and (limit is None or limit > PROGRESS_SECONDS)
        try:
            report = self._reports.get(timeout=PROGRESS_SECONDS if shows_progress else limit)
        except queue.Empty:
            if shows_progress:
                return None
            report, self._must_end = self._attempt.overdue(), not self._abandon()
        if report.record.seconds > LARGE_TRIAL_SECONDS:
            memory.return_freed_memory()
        self._is_at_rung = report.kind == "rung"
        if not self._is_at_rung and not self._must_end:
            self._must_end = not self._abandon() or report.kind == "broken_card"
        return report

    def step(self) -> dict[str, Any]:
        if self._must_end:
            raise EndWorkerError
        reports = []
        for assignment in self.config["batch"].assignments:
            if (report := self._next_report(assignment)) is None:
                return {"reports": [], "step": tuple(self._attempt.step)}
            reports.append(report)
            if self._must_end:
                break
        # Tune never frees a trial's last result, so the scheduler empties `reports` to save memory.
        return {"reports": reports, "must_end": self._must_end}
