"""Grouping trials into batches for the free workers, and retrying trials whose worker died."""

import math
from collections import Counter, deque
from dataclasses import dataclass, replace

from cct.executors.executor import Assignment, Report, Work
from cct.executors.ray.capacity import Capacity
from cct.executors.runner import Runner
from cct.nn.context import stage_seed
from cct.records.record import Record

RETRIES_AFTER_A_LOSS = 3
"""How often a trial is retried after its worker dies, as when a node is lost.

The limit stops a trial that crashes every worker that runs it.
"""
DISPATCH_SECONDS = 0.1
"""A generous estimate of the driver's overhead for each Tune trial."""
LARGEST_BATCH = 64
"""Larger batches would save little more overhead, and delay the results that the sampler needs."""


@dataclass(frozen=True)
class Batch:
    """The trials that a worker runs in turn as one Tune trial. An empty batch starts a worker."""

    assignments: tuple[Assignment, ...]
    runners: dict[int, Runner]
    """The runner of each sweep in the batch, by the sweep's index."""
    cpu: float
    gpu: float

    def __deepcopy__(self, _: object) -> "Batch":
        return self  # Skip the copy, which Tune would make several times for each trial.


def batch_size(slots: int, trial_seconds: float | None) -> int:
    """Return a batch size that keeps a worker busy while the driver serves all the others."""
    if trial_seconds is None:
        return 1
    wanted = (slots - 1) * DISPATCH_SECONDS / max(trial_seconds, 1e-3)
    return max(1, min(LARGEST_BATCH, math.floor(wanted)))


def _goes_alone(assignment: Assignment) -> bool:
    """Whether a job needs its own batch, as it reports midway, may time out or takes long."""
    return bool(assignment.may_stop_early or assignment.time_limit or assignment.test_rows)


class Slots:
    def __init__(self, work: Work, capacity: Capacity) -> None:
        self.work = work
        self._capacity = capacity
        self._retries: deque[Assignment] = deque()
        self._ready: deque[Assignment] = deque()
        self._running: dict[tuple[int, str], Assignment] = {}
        self._holding: dict[tuple[int, str], float] = {}
        """The GPU share of each running batch, by its last assignment."""
        self._losses: Counter[tuple[int, str]] = Counter()
        self._trial_seconds: float | None = None

    def empty_batch(self) -> Batch:
        return Batch((), {}, self._capacity.cpu, self._capacity.gpu)

    def next_batch(self) -> Batch | None:
        """Return the next batch, or None if the cluster is full or no trial is ready."""
        slots, share = self._capacity.slots(), self._capacity.gpu
        # A retry with a larger GPU share counts as several slots, or new trials would crowd it out.
        taken = sum(max(1.0, gpu / share) if share else 1 for gpu in self._holding.values())
        if not slots or (taken and taken + 1 > slots + 1e-6):
            return None
        batch = tuple(
            replace(each, cpu=self._capacity.cpu, gpu=max(each.gpu, share) if share else 0.0)
            for each in ([self._retries.popleft()] if self._retries else self._fresh(slots))
        )
        if not batch:
            return None
        self._running |= {each.identity: each for each in batch}
        self._holding[batch[-1].identity] = batch[-1].gpu
        runners = {each.sweep: self.work.runners[each.sweep] for each in batch}
        return Batch(batch, runners, batch[-1].cpu, batch[-1].gpu)

    def _fresh(self, slots: int) -> list[Assignment]:
        """Take a batch of new trials. The last few are spread evenly over the workers."""
        size = batch_size(slots, self._trial_seconds)
        while len(self._ready) < 1 + (size - 1) * slots:
            if (assignment := self.work.next_assignment(slots * size)) is None:
                break
            self._ready.append(assignment)
        batch = list[Assignment]()
        for _ in range(min(size, math.ceil(len(self._ready) / slots))):
            if batch and (_goes_alone(batch[0]) or _goes_alone(self._ready[0])):
                break
            batch.append(self._ready.popleft())
        return batch

    def _release(self, assignment: Assignment) -> None:
        del self._running[assignment.identity]
        self._holding.pop(assignment.identity, None)

    def finish(self, assignment: Assignment, report: Report) -> None:
        if report.kind == "broken_card" and self._may_retry(assignment):
            return
        self._release(assignment)
        seconds = report.record.seconds
        # Average over about ten trials, so that one outlier does not set the batch size.
        self._trial_seconds = 0.9 * (self._trial_seconds or seconds) + 0.1 * seconds
        if report.kind == "out_of_memory" and 0 < assignment.gpu < 1 and not assignment.test_rows:
            # Retry with twice the GPU share, or a whole GPU if that would exceed a half.
            share = 1.0 if assignment.gpu > 0.25 else 2 * assignment.gpu
            self._retries.append(replace(assignment, gpu=share))
        else:
            self.work.finish(assignment, report)

    def _may_retry(self, assignment: Assignment) -> bool:
        self._losses[assignment.identity] += 1
        may_retry = self._losses[assignment.identity] <= RETRIES_AFTER_A_LOSS
        if may_retry:
            self.retry(assignment)
        return may_retry

    def retry(self, assignment: Assignment) -> None:
        """Queue a trial to run again in its own batch, without counting against its retries."""
        self._release(assignment)
        self._retries.append(assignment)

    def lost(self, assignment: Assignment, cause: str) -> None:
        """Retry a trial whose worker died, or record it as failed if that happened too often."""
        if self._may_retry(assignment):
            return
        job, losses = assignment.job, self._losses[assignment.identity]
        error = f"Its worker was lost {losses} times: {cause}"
        seed = stage_seed("target", self.work.runners[assignment.sweep].seed, job.replicate)
        record = Record(job=job, status="failed", error=error, seed=seed, seconds=0.0)
        self.finish(assignment, Report("finished", record))

    def retry_all(self) -> None:
        """Queue all running trials again, after Tune itself has crashed."""
        for assignment in list(self._running.values()):
            self.retry(assignment)
