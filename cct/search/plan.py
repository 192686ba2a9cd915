"""Which trial runs next: tuning for the search and each baseline, then reruns, then flips."""

import math
import time
from dataclasses import dataclass
from typing import Any

from cct.analysis.standing import Rerun, Standing
from cct.analysis.winner import WinnerRule
from cct.config import Config
from cct.errors import SweepError
from cct.planning.space import Space
from cct.records.record import Job, Phase, Record
from cct.search.sampler import Sampler
from cct.search.sharing import Sharing
from cct.spec.schema import Spec

FAILURES_BEFORE_GIVING_UP = 10
HELD_FOR_A_WORKER = 3
"""An adaptive sampler should not choose far ahead of the results that it learns from."""


@dataclass
class _Arm:
    """The search itself, or a baseline."""

    baseline: str | None
    sampler: Sampler
    total: int
    started: int
    available: int
    """`total`, unless the space has fewer configurations."""
    running: int = 0

    @property
    def wants_more(self) -> bool:
        return self.started < self.total and not self.sampler.exhausted

    @property
    def is_tuned(self) -> bool:
        return not self.wants_more and not self.running


class Plan:
    def __init__(self, spec: Spec, space: Space, records: list[Record], started: float) -> None:
        """`started` is when the command began, by `time.monotonic`."""
        search, rule = (
            spec.search,
            WinnerRule.of(spec, len(space.searched) + len(space.screened_out)),
        )
        self.records = list(records)
        self.standing = Standing(rule, space, search.finalists, search.reruns)
        self._sharing = Sharing(space)
        for record in records:
            self.standing.add(record)
            self._sharing.finish(record.job, is_ok=record.status == "ok")
        self._search = search
        self._started = started
        self._arms: dict[str | None, _Arm] = {}
        for baseline in (None, *(search.baselines or ())):
            tuned = [
                record
                for record in records
                if record.job.baseline == baseline and not record.job.replicate
            ]
            arm_rule = self.standing.rule_for(baseline)
            sampler = Sampler(
                space.for_baseline(baseline), arm_rule, search.sampler, search.seed, tuned
            )
            total = (search.baseline_trials if baseline else None) or search.trials
            self._arms[baseline] = _Arm(
                baseline, sampler, total, len(tuned), space.for_baseline(baseline).count(total)
            )
        self._running: dict[str, Job] = {}
        self._reruns: list[Rerun] | None = None
        self._count = max((int(record.job.trial_id[1:]) for record in records), default=0)
        self._slowest = max((record.seconds for record in records), default=0.0)
        self._new_failures: list[Record] = []
        self._held: Job | None = None

    def give_up_if_hopeless(self) -> None:
        if self.standing.tuned(None):
            return
        if len(self._new_failures) >= FAILURES_BEFORE_GIVING_UP or self._arms[None].is_tuned:
            first = next(
                iter(self._new_failures or [r for r in self.records if r.status == "failed"]), None
            )
            cause = (
                f"The first was {first.job.trial_id}: {first.error}\n{first.traceback or ''}"
                if first
                else ""
            )
            raise SweepError(f"Every trial fails, so the sweep stops. {cause}".strip())

    def has_work(self) -> bool:
        self._held = self.next_job()
        return self._held is not None

    def progress(self) -> dict[str, tuple[int, int]]:
        """Finished and expected trials. The number of reruns is not known until late."""
        done = {}
        for arm in self._arms.values():
            total = min(arm.total, arm.available) if arm.wants_more else arm.started
            done[arm.baseline or "search"] = (arm.started - arm.running, total)
        reruns = len(self.records) - sum(finished for finished, _ in done.values())
        known = (
            reruns
            + len(self._reruns or ())
            + sum(job.replicate > 0 for job in self._running.values())
        )
        expected = self._search.reruns * (
            self._search.finalists * len(self._arms) + self.standing.rule.candidates
        )
        tuning = any(not arm.is_tuned for arm in self._arms.values())
        return done | {"reruns": (reruns, max(known, expected) if tuning else known)}

    def next_job(self, slots: int = 1) -> Job | None:
        """One that can start at once. None while all that is left waits, and at the end."""
        if self._held is not None:
            held, self._held = self._held, None
            return held
        if job := self._sharing.released():
            return job
        while job := self._new_job(slots):
            if self._sharing.admit(job):
                return job
        return None

    def job_that_must_wait(self) -> Job | None:
        return self._sharing.any_held()

    def _new_job(self, slots: int) -> Job | None:
        self._keep_to_budget(slots)
        search, *baselines = self._arms.values()
        is_ahead = search.sampler.is_adaptive and len(self._sharing) >= HELD_FOR_A_WORKER * slots
        if self._search.time_budget is not None:
            if len(self._sharing) >= slots:
                return None  # What is held cannot be taken back when time runs out.
            # In step, so that the baselines are tuned as well as the search whenever time runs out.
            for arm in sorted(self._arms.values(), key=lambda each: each.started / each.total):
                if job := self._tuning_job(arm):
                    return job
        # Reruns refit suppressors, so they start early; cheap baseline trials fill the gaps.
        job = (None if is_ahead else self._tuning_job(search)) or self._rerun_job()
        for arm in baselines:
            job = job or self._tuning_job(arm)
        return job or self._rerun_job()

    @property
    def is_idle(self) -> bool:
        return not self._running

    def finish(self, record: Record) -> None:
        job = self._running.pop(record.job.trial_id)
        self.records.append(record)
        self.standing.add(record)
        self._sharing.finish(job, is_ok=record.status == "ok")
        self._slowest = max(self._slowest, record.seconds)
        if not job.replicate:
            self._arms[job.baseline].running -= 1
            self._arms[job.baseline].sampler.tell(record)
        if job.phase == "search" and record.status == "failed":
            self._new_failures.append(record)
        if job.replicate or self._arms[job.baseline].is_tuned:
            self._reruns = None

    def _keep_to_budget(self, slots: int) -> None:
        budget = self._search.time_budget
        if budget is None or not self.standing.tuned(None):
            return
        # Each of the finalists' reruns may refit a suppressor, as the slowest trial so far did.
        rounds = math.ceil(self._search.finalists * self._search.reruns / max(1, slots)) + 1
        if time.monotonic() - self._started + min(rounds * self._slowest, budget / 2) >= budget:
            searched = self._arms[None].started
            for arm in self._arms.values():
                if arm.total > (total := max(arm.started, min(arm.total, searched))):
                    arm.total, self._reruns = total, None

    def _start(
        self,
        phase: Phase,
        baseline: str | None,
        config: Config,
        replicate: int,
        draws: dict[str, Any],
    ) -> Job:
        self._count += 1
        job = Job(
            trial_id=f"t{self._count:05d}",
            phase=phase,
            baseline=baseline,
            replicate=replicate,
            config=config,
            draws=draws,
        )
        self._running[job.trial_id] = job
        return job

    def _tuning_job(self, arm: _Arm) -> Job | None:
        if not arm.wants_more:
            return None
        asked = arm.sampler.ask()
        if asked is None:
            self._reruns = None
            return None
        arm.started += 1
        arm.running += 1
        return self._start(
            "baseline" if arm.baseline else "search", arm.baseline, asked[0], 0, asked[1]
        )

    def _rerun_job(self) -> Job | None:
        if self._reruns is None:
            self.standing.missing.clear()
            for arm in self._arms.values():
                if arm.is_tuned:
                    self.standing.finalists(arm.baseline)
            if self._arms[None].is_tuned and self._arms["no_edit"].is_tuned:
                self.standing.winner()
            running = {
                (job.baseline, job.config.model(), job.replicate) for job in self._running.values()
            }
            wanted = {rerun.identity: rerun for rerun in self.standing.missing}
            self._reruns = [rerun for identity, rerun in wanted.items() if identity not in running]
        if not self._reruns:
            return None
        rerun = self._reruns.pop(0)
        return self._start(rerun.phase, rerun.baseline, rerun.config, rerun.replicate, {})
