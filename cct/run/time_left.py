"""Estimating a running sweep's remaining time from the trials that have finished."""

import time
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean, median_low

from cct.records.record import Record
from cct.search.trial_queue import TrialQueue

SIMILAR_TRIALS = 200
"""How many trials of other sweeps are used to estimate the time of one that has not started.

The limit keeps the estimate cheap to compute.
"""
TEST_TRIALS = 4
"""Scoring one model on test, with its intervals, takes about as long as this many quick trials."""
TEST_SHARE = 0.25
"""Test scoring reuses cached fits, so it is assumed to cost at most this share of the trials."""


class TimeLeft:
    def __init__(self, queues: list[TrialQueue], now: Callable[[], float] = time.monotonic) -> None:
        """Start the clock. Trials from before a resume inform durations, but not the throughput."""
        self._queues, self._now, self._started = queues, now, now()
        self._earlier = self._work()[0]
        self._awaits_first_step = any(queue.work() for queue in queues)

    def _work(self) -> tuple[float, float]:
        """Return the amount of work done and the amount left.

        The unit is the workflow's own if it counts its work, and otherwise seconds of trials.
        """
        counted = [work for queue in self._queues if (work := queue.work())]
        if counted:
            return sum(done for done, _ in counted), sum(left for _, left in counted)
        records = [record for queue in self._queues for record in queue.records]
        similar = records[-SIMILAR_TRIALS:]
        left = (_work_left(queue, queue.records or similar) for queue in self._queues if similar)
        return sum(record.seconds for record in records), sum(left)

    def seconds(self) -> float | None:
        """Return the estimated seconds until the sweep ends.

        The result is None until a trial has made progress, and again once all trials have ended.
        """
        done, left = self._work()
        if self._awaits_first_step and done > self._earlier:
            # Counted work leaves out the time that the workers took to load the model.
            self._started, self._earlier, self._awaits_first_step = self._now(), done, False
        counts = [each for queue in self._queues for each in queue.progress().values()]
        # Scoring on test reports no progress, so an estimate would only grow while it runs.
        if done <= self._earlier or all(finished >= total for finished, total in counts):
            return None
        return (self._now() - self._started) * left / (done - self._earlier)


def _work_left(queue: TrialQueue, timed: list[Record]) -> float:
    """Estimate the seconds that one worker would need for the rest of a sweep."""
    by_phase = defaultdict(list)
    for record in timed:
        by_phase[queue.phase_of(record.job)].append(record.seconds)
    usual = by_phase["search"] or [0.0]
    quick = median_low(record.seconds for record in timed)
    needed = 0.0
    for phase, (done, total) in queue.progress().items():
        needed += (total - done) * fmean(by_phase[phase] or usual)
        if phase != queue.selection.requests_are:
            needed += min(TEST_TRIALS, total * TEST_SHARE) * quick
    return needed
