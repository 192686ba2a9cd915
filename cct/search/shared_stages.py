"""Holding back a job while another job computes a cached result (a stage) that both need."""

from collections.abc import Callable, Hashable

from cct.records.record import Job

Stage = Hashable


class SharedStages:
    def __init__(self, stages: Callable[[Job], list[Stage]]) -> None:
        """`stages` is a function that lists the cached results a job may share with other jobs."""
        self._stages = stages
        self._done: set[Stage] = set()
        self._claimed: dict[Stage, str] = {}
        self._held: dict[Stage | None, list[Job]] = {None: []}
        """The held jobs, by the stage that they wait for. Those under None are ready to start."""

    def __len__(self) -> int:
        return sum(map(len, self._held.values()))

    def admit(self, job: Job) -> bool:
        """Return whether the job can start without waiting for another. If not, hold it back."""
        needed = [stage for stage in self._stages(job) if stage not in self._done]
        busy = next((stage for stage in needed if stage in self._claimed), None)
        if busy:
            self._held.setdefault(busy, []).append(job)
            return False
        self._claimed |= dict.fromkeys(needed, job.trial_id)
        return True

    def released(self) -> Job | None:
        while self._held[None]:
            job = self._held[None].pop(0)
            if self.admit(job):
                return job
        return None

    def any_held(self) -> Job | None:
        """Give a held job to a worker that would be idle. The job will wait on the stage's lock."""
        return next((jobs.pop(0) for jobs in self._held.values() if jobs), None)

    def finish(self, job: Job, *, is_ok: bool) -> None:
        for stage in self._stages(job):
            if is_ok:
                self._done.add(stage)
            if is_ok or self._claimed.get(stage) == job.trial_id:
                self._claimed.pop(stage, None)
                self._held[None] += self._held.pop(stage, [])
