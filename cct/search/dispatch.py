"""Between the plan and the workers: hands out orders, takes reports, and retries what was lost."""

from collections import Counter, deque
from dataclasses import replace

from cct.context import Context
from cct.errors import SweepError
from cct.records.record import Record
from cct.records.recorder import Recorder
from cct.search.attempt import Order, Report
from cct.search.capacity import Capacity
from cct.search.plan import Plan
from cct.spec.schema import SearchSpec

RETRIES_AFTER_A_LOSS = 3


class Dispatcher:
    def __init__(
        self, plan: Plan, recorder: Recorder, capacity: Capacity, search: SearchSpec
    ) -> None:
        self._plan = plan
        self._recorder = recorder
        self._capacity = capacity
        self._search = search
        self._again: deque[Order] = deque()
        self._out: dict[str, Order] = {}
        self._losses: Counter[str] = Counter()
        self.finished = False

    def next_order(self) -> Order | None:
        """None while the cluster is full, or the plan waits for results."""
        slots, share = self._capacity.slots(), self._capacity.gpu
        # A retry with a larger share takes several slots, and would starve if they were refilled.
        taken = sum(max(1.0, order.gpu / share) if share else 1 for order in self._out.values())
        if (self._out and taken + 1 > slots + 1e-6) or not slots:
            return None
        if self._again:
            order = self._again.popleft()
            order = replace(order, gpu=max(order.gpu, share) if share else 0.0)
        elif job := self._plan.next_job(slots):
            order = Order(
                job=job,
                cpu=self._capacity.cpu,
                gpu=share,
                time_limit=self._search.trial_time_limit,
                may_stop_early=self._search.early_stopping == "asha" and not job.replicate,
            )
        else:
            self.finished = self._plan.is_idle
            return None
        self._out[order.job.trial_id] = order
        return order

    def reported(self, report: Report) -> None:
        order = self._out.pop(report.record.job.trial_id)
        if report.kind == "store_trouble":
            raise SweepError(
                f"The stage store failed on {report.record.node}: {report.record.error}. Mend "
                "that, and run the same command to go on. No finished trial is lost."
            )
        if report.kind == "out_of_memory" and 0 < order.gpu < 1:
            self._again.append(replace(order, gpu=1.0 if order.gpu > 0.25 else 2 * order.gpu))
            return
        self._recorder.add(report.record, report.curves)
        self._plan.finish(report.record)
        self._plan.give_up_if_hopeless()

    def recall_orders(self) -> None:
        """All workers are gone, through no fault of their trials."""
        self._again.extend(self._out.values())
        self._out.clear()

    def lost(self, order: Order, cause: str, *, is_final: bool) -> None:
        """The worker ended without a report."""
        job = order.job
        self._losses[job.trial_id] += 1
        if not is_final and self._losses[job.trial_id] <= RETRIES_AFTER_A_LOSS:
            self._again.append(self._out.pop(job.trial_id))
            return
        error = (
            cause
            if is_final
            else f"Its worker was lost {self._losses[job.trial_id]} times: {cause}"
        )
        seed = Context().for_stage("target", self._search.seed, job.replicate).seed
        seconds = (order.time_limit or 0.0) if is_final else 0.0
        self.reported(
            Report(
                "finished",
                Record(job=job, status="failed", error=error, seed=seed, seconds=seconds),
            )
        )
