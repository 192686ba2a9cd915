"""The Ray Tune trainable. A trial runs in a thread, so that it can be stopped or timed out."""

import queue
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from cct import collector
from cct.search.attempt import AbandonedError, Attempt, Order, Pause, Report
from cct.search.cluster_store import StoreAccess
from cct.task import Task

GRACE_SECONDS = 5.0
"""How long a trial past its limit may take to reach the end of an epoch, before its worker goes."""


class StuckError(RuntimeError):
    """Ends a worker whose trial does not return."""


class TrialWorker(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        order: Order | Pause = config["order"]
        return tune.PlacementGroupFactory(
            [{"CPU": order.cpu, **({"GPU": order.gpu} if order.gpu else {})}]
        )

    def setup(self, config: dict[str, Any], tasks: list[Task], access: StoreAccess) -> None:  # type: ignore[override]
        self._tasks = tasks
        self._store = access.open()
        self._node = f"{socket.gethostname()}/{ray.get_runtime_context().get_node_id()[:8]}"
        self._thread: threading.Thread | None = None
        collector.settle()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return self._abandon()

    def cleanup(self) -> None:
        self._abandon(patience=0)

    def _abandon(self, patience: float = GRACE_SECONDS) -> bool:
        """Whether the worker is free again."""
        if self._thread is not None:
            self._abandoned.set()
            self._go_on.release()
            self._thread.join(patience)
            if self._thread.is_alive():
                return False
        self._thread = None
        return True

    def _begin(self, order: Order) -> None:
        self._attempt = Attempt(order, self._tasks[order.lane], self._node)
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

    def step(self) -> dict[str, Any]:
        order: Order | Pause = self.config["order"]
        if isinstance(order, Pause):
            time.sleep(order.seconds)
            return {"report": None, "done": True}
        if self._thread is None:
            self._begin(order)
        else:
            self._go_on.release()
        limit = order.time_limit
        try:
            report = self._reports.get(
                timeout=limit and max(0, self._attempt.started + limit - time.monotonic())
            )
        except queue.Empty:
            report = self._attempt.overdue()
            if not self._abandon():
                raise StuckError(report.record.error) from None
        return {"report": report, "done": report.kind != "rung"}
