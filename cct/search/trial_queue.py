"""The queue of a sweep's jobs: tuning trials for the search and the baselines, and reruns."""

import math
import time
from dataclasses import dataclass

from cct.core.errors import SweepError
from cct.records.record import Job, Phase, Record, Step
from cct.search.race import BASELINE_PATIENCE, BEATEN_PATIENCE, SEARCH_PATIENCE
from cct.search.reruns import Request
from cct.search.sampler import Sampler
from cct.search.selection import Selection
from cct.search.shared_stages import SharedStages
from cct.search.space import Choices

FAILURES_BEFORE_GIVING_UP = 10
"""If this many trials fail before any succeeds, the cause is general, and the sweep stops."""
HELD_FOR_A_WORKER = 3
"""The most waiting jobs per worker. With more, the sampler would propose far ahead of results."""


@dataclass
class _Tuning:
    """The state of one hyperparameter search: the main one, or a baseline's."""

    baseline: str | None
    sampler: Sampler
    total: int
    started: int
    available: int
    """The budget of trials, capped at the number of configurations in the space."""
    opening: int
    """The number of predefined trials that the tuning starts with."""
    running: int = 0
    allowed: float = math.inf
    """The number of trials that adaptive stopping allows, given the results so far."""

    @property
    def wants_more(self) -> bool:
        return self.started < min(self.total, self.allowed) and not self.sampler.exhausted

    @property
    def is_done(self) -> bool:
        return not self.wants_more and not self.running


class TrialQueue:
    def __init__(self, selection: Selection, records: list[Record], started: float) -> None:
        """`records` are trials finished before resuming. `started` is the monotonic start time."""
        self.selection, self.board, self.policy = selection, selection.board, selection.policy
        self.records: list[Record] = []
        self._effort, self._started = self.policy.effort, started
        self._shared = SharedStages(self.policy.spaces[None].shared_stages)
        self._slowest, self._has_scores = 0.0, False
        for record in records:
            self._add(record)
        self._tunings = {name: self._resumed(name) for name in self.policy.spaces}
        self._running: dict[str, Job] = {}
        self.steps: dict[str, Step] = {}
        """How far each long trial that is still running has come, by its id."""
        self._requests: list[Request] | None = None
        self._count = max((record.job.number for record in records), default=0)
        self._new_failures: list[Record] = []
        self._peeked: Job | None = None
        self._judge_race()

    def _add(self, record: Record) -> None:
        self.records.append(record)
        self.board.add(record)
        self._shared.finish(record.job, is_ok=record.status == "ok")
        self._slowest = max(self._slowest, record.seconds)
        self._has_scores |= record.job.phase == "search" and bool(record.metrics)

    def _tuning_records(self, baseline: str | None) -> list[Record]:
        return [r for r in self.records if r.job.baseline == baseline and not r.job.replicate]

    def _resumed(self, baseline: str | None) -> _Tuning:
        effort, space = self._effort, self.policy.spaces[baseline]
        rule = self.policy.rule_for(baseline)
        records = self._tuning_records(baseline)
        sampler = Sampler(space, rule, effort.sampler, effort.seed, records)
        total = (effort.baseline_trials if baseline else None) or effort.trials
        return _Tuning(
            baseline, sampler, total, len(records), space.count(total), space.opening_size()
        )

    def _judge_race(self) -> None:
        race = self.policy.race
        if race is None:
            return
        for name, tuning in self._tunings.items():
            records = self._tuning_records(name)
            last_gain = race.last_gain(
                records, self.policy.rule_for(name), self.policy.spaces[name]
            )
            if name is None:
                patience = SEARCH_PATIENCE
            else:
                patience = BEATEN_PATIENCE if self.board.is_beaten(name) else BASELINE_PATIENCE
            # Until a trial meets the constraints, each new trial pushes the stopping point back.
            reached = len(records) if last_gain is None else last_gain
            tuning.allowed = max(tuning.opening, reached) + patience
        self._requests = None

    def failure(self) -> SweepError | None:
        """Return the error that stops the sweep, if every trial fails."""
        is_over = (
            len(self._new_failures) >= FAILURES_BEFORE_GIVING_UP or self._tunings[None].is_done
        )
        if self._has_scores or not is_over:
            return None
        failed = self._new_failures or [each for each in self.records if each.status == "failed"]
        causes = [
            f"The first was {r.job.trial_id}: {r.error}\n{r.traceback or ''}" for r in failed[:1]
        ]
        return SweepError(" ".join(["Every trial fails, so the sweep stops.", *causes]).strip())

    def has_work(self) -> bool:
        self._peeked = self.next_job()
        return self._peeked is not None

    @property
    def is_idle(self) -> bool:
        return not self._running

    def _tuning_of(self, job: Job) -> _Tuning | None:
        return None if job.replicate else self._tunings.get(job.baseline)

    def phase_of(self, job: Job) -> str:
        """Name the row of `progress` that counts this job."""
        return (job.baseline or "search") if self._tuning_of(job) else self.selection.requests_are

    def progress(self) -> dict[str, tuple[int, int]]:
        """Count the finished and the expected trials of each phase."""
        counts = {}
        for tuning in self._tunings.values():
            most = int(min(tuning.total, tuning.available, tuning.allowed))
            total = most if tuning.wants_more else tuning.started
            counts[tuning.baseline or "search"] = (tuning.started - tuning.running, total)
        done = len(self.records) - sum(finished for finished, _ in counts.values())
        running = sum(self._tuning_of(job) is None for job in self._running.values())
        expected = done + running + len(self._requests or ())
        if not all(tuning.is_done for tuning in self._tunings.values()):
            expected = max(expected, self.selection.expected_requests())
        return counts | {self.selection.requests_are: (done, expected)}

    def work(self) -> tuple[float, float] | None:
        """Return the work that is done and that which is left, if the workflow can count them."""
        running = [(self._running[name], step.share) for name, step in self.steps.items()]
        return self.selection.work(running)

    def next_job(self, slots: int = 1) -> Job | None:
        """Return a job that can start now, or None if the rest wait for results or none is left."""
        if self._peeked is not None:
            peeked, self._peeked = self._peeked, None
            return peeked
        if job := self._shared.released():
            return job
        while job := self._new_job(slots):
            if self._shared.admit(job):
                return job
        return None

    def job_that_must_wait(self) -> Job | None:
        return self._shared.any_held()

    def _new_job(self, slots: int) -> Job | None:
        self._keep_to_budget(slots)
        search, *baselines = self._tunings.values()
        # Runs that depend on no tuning, such as that of the unedited model, go first.
        is_tuning = not any(tuning.is_done for tuning in self._tunings.values())
        job = self._requested_job() if is_tuning else None
        if job:
            return job
        is_ahead = search.sampler.is_adaptive and len(self._shared) >= HELD_FOR_A_WORKER * slots
        if self._effort.time_budget is not None:
            if len(self._shared) >= slots:
                return None  # Jobs already queued could not be withdrawn when time runs out.
            # Take turns, so that baselines get as much tuning as the search if time runs out.
            for tuning in sorted(
                self._tunings.values(), key=lambda each: each.started / each.total
            ):
                if job := self._tuning_job(tuning):
                    return job
        # Reruns are slow, as they refit edits, so they go before the cheap baseline trials.
        job = (None if is_ahead else self._tuning_job(search)) or self._requested_job()
        for tuning in baselines:
            job = job or self._tuning_job(tuning)
        return job or self._requested_job()

    def finish(self, record: Record) -> None:
        job = self._running.pop(record.job.trial_id)
        self.steps.pop(job.trial_id, None)
        self._add(record)
        tuning = self._tuning_of(job)
        if tuning is not None:
            tuning.running -= 1
            tuning.sampler.tell(record)
            self._judge_race()
        if job.phase == "search" and record.status == "failed":
            self._new_failures.append(record)
        if tuning is None or tuning.is_done:
            self._requests = None

    def _keep_to_budget(self, slots: int) -> None:
        budget = self._effort.time_budget
        if budget is None or not self._has_scores:
            return
        # Reserve up to half the budget for reruns, each taken to last as long as the slowest trial.
        rounds = math.ceil(self._effort.finalists * self._effort.reruns / max(1, slots)) + 1
        if time.monotonic() - self._started + min(rounds * self._slowest, budget / 2) < budget:
            return
        searched = self._tunings[None].started
        for tuning in self._tunings.values():
            total = max(tuning.started, min(tuning.total, searched))
            if total < tuning.total:
                tuning.total, self._requests = total, None

    def _start(self, request: Request, draws: Choices) -> Job:
        self._count += 1
        job = Job(
            trial_id=f"t{self._count:05d}",
            phase=request.phase,
            baseline=request.baseline,
            replicate=request.replicate,
            recipe=request.recipe,
            draws=draws,
            on_sample=self.policy.tunes_on_sample and not request.replicate,
        )
        self._running[job.trial_id] = job
        return job

    def _tuning_job(self, tuning: _Tuning) -> Job | None:
        if not tuning.wants_more:
            return None
        asked = tuning.sampler.ask()
        if asked is None:
            self._requests = None
            return None
        tuning.started += 1
        tuning.running += 1
        recipe, draws = asked
        phase: Phase = "baseline" if tuning.baseline else "search"
        return self._start(Request(tuning.baseline, recipe, 0, phase), draws)

    def _requested_job(self) -> Job | None:
        if self._requests is None:
            tuned = [name for name, tuning in self._tunings.items() if tuning.is_done]
            wanted = {request.key: request for request in self.selection.requests(tuned)}
            for job in self._running.values():
                wanted.pop((job.baseline, job.recipe.model(), job.replicate), None)
            self._requests = list(wanted.values())
        return self._start(self._requests.pop(0), {}) if self._requests else None
