"""Between the plans and the workers: hands out orders, takes reports, and retries what was lost."""

import time
from collections import Counter, deque
from dataclasses import replace

from cct.context import Context
from cct.errors import SweepError
from cct.records.record import Job, Record
from cct.search.attempt import Order, Pause, Report
from cct.search.capacity import Capacity
from cct.search.lane import Lane
from cct.spec.schema import SearchSpec

RETRIES_AFTER_A_LOSS = 3
KEPT_WARM_SECONDS = 20.0
PAUSE_SECONDS = 0.1
"""For each worker, so that the driver hears of ten pauses a second at most."""


class Dispatcher:
    def __init__(self, lanes: list[Lane], capacity: Capacity) -> None:
        self._lanes = lanes
        self._unfinished = list(range(len(lanes)))
        self._capacity = capacity
        self._again: deque[Order] = deque()
        self._out: dict[tuple[int, str], Order] = {}
        self._losses: Counter[tuple[int, str]] = Counter()
        self._workers = self._paused = 0
        self._last_order = time.monotonic()
        self._audits: list[Order] = []

    def _search(self, lane: int) -> SearchSpec:
        return self._lanes[lane].planned.problem.spec.search

    def next_order(self) -> Order | Pause | None:
        """None while the cluster is full, or the plans wait for results."""
        slots, share = self._capacity.slots(), self._capacity.gpu
        # A retry with a larger share takes several slots, and would starve if they were refilled.
        taken = sum(max(1.0, order.gpu / share) if share else 1 for order in self._out.values())
        if (taken and taken + self._paused + 1 > slots + 1e-6) or self._paused >= slots:
            return None
        order: Order | None
        if self._again:
            order = self._again.popleft()
            order = replace(order, gpu=max(order.gpu, share) if share else 0.0)
        elif (order := self._new_order(slots, share)) is None:
            return self._pause(share)
        self._out[order.identity] = order
        self._workers, self._last_order = max(self._workers, len(self._out)), time.monotonic()
        return order

    def _pause(self, share: float) -> Pause | None:
        if (
            not self._unfinished
            or len(self._out) + self._paused >= self._workers
            or time.monotonic() - self._last_order > KEPT_WARM_SECONDS
        ):
            return None
        self._paused += 1
        return Pause(cpu=self._capacity.cpu, gpu=share, seconds=PAUSE_SECONDS * self._workers)

    def pause_ended(self) -> None:
        self._paused -= 1

    def _new_order(self, slots: int, share: float) -> Order | None:
        def order(lane: int, job: Job) -> Order:
            search = self._search(lane)
            return Order(
                lane=lane,
                job=job,
                cpu=self._capacity.cpu,
                gpu=share,
                time_limit=search.trial_time_limit,
                may_stop_early=search.early_stopping == "asha" and not job.replicate,
            )

        for lane in list(self._unfinished):
            if job := self._lanes[lane].plan.next_job(slots):
                return order(lane, job)
            if self._lanes[lane].plan.is_idle:
                self._unfinished.remove(lane)
                self._audits += [
                    replace(order(lane, job), time_limit=None, may_stop_early=False, audit=split)
                    for job, split in self._lanes[lane].audits()
                ]
        if self._audits:
            return self._audits.pop(0)
        waiting = ((lane, self._lanes[lane].plan.job_that_must_wait()) for lane in self._unfinished)
        return next((order(lane, job) for lane, job in waiting if job), None)

    @property
    def finished(self) -> bool:
        auditing = any(order.audit for order in (*self._out.values(), *self._again))
        return not (self._unfinished or self._audits or auditing)

    def reported(self, sent: Order, report: Report) -> None:
        order, lane = self._out.pop(sent.identity), self._lanes[sent.lane]
        if order.audit:  # It only fills the store. What it failed to, the answer computes itself.
            return
        if report.kind == "store_trouble":
            raise SweepError(
                f"The stage store failed on {report.record.node}: {report.record.error}. Mend "
                "that, and run the same command to go on. No finished trial is lost."
            )
        if report.kind == "out_of_memory" and 0 < order.gpu < 1:
            self._again.append(replace(order, gpu=1.0 if order.gpu > 0.25 else 2 * order.gpu))
            return
        lane.recorder.add(report.record, report.curves)
        lane.plan.finish(report.record)
        lane.note_if_hopeless()
        if lane.failure is not None and order.lane in self._unfinished:
            self._unfinished.remove(order.lane)

    def recall_orders(self) -> None:
        """All workers are gone, through no fault of their trials."""
        self._again.extend(self._out.values())
        self._out.clear()
        self._workers = self._paused = 0

    def lost(self, order: Order, cause: str, *, is_final: bool) -> None:
        """The worker ended without a report."""
        job = order.job
        self._losses[order.identity] += 1
        losses = self._losses[order.identity]
        if not is_final and losses <= RETRIES_AFTER_A_LOSS:
            self._again.append(self._out.pop(order.identity))
            return
        error = cause if is_final else f"Its worker was lost {losses} times: {cause}"
        seed = Context().for_stage("target", self._search(order.lane).seed, job.replicate).seed
        seconds = (order.time_limit or 0.0) if is_final else 0.0
        record = Record(job=job, status="failed", error=error, seed=seed, seconds=seconds)
        self.reported(order, Report("finished", record))
