"""The order of a sweep in place: the original, the search, and then the other baselines."""

import time
from dataclasses import replace
from typing import Any

from cct.core.errors import SweepError
from cct.editing.methods import FINE_TUNING, PULL, TRAINED, recipe_of
from cct.pipeline.recipe import Choice, Edit, Recipe
from cct.planning.in_place.settings import ORIGINAL, RANDOM_EDIT
from cct.records.record import Job, Record
from cct.search.in_place.sampler import EditSampler
from cct.search.in_place.winner import EditRule
from cct.sources.whole.sites import Structure
from cct.spec.schema import Spec

FAILURES_BEFORE_GIVING_UP = 5
FINE_TUNING_RATES = (3e-5, 3e-4, 1e-4, 1e-5, 1e-3)
FINE_TUNING_TRIALS = 2
USUAL_PULL = 2.5


class EditQueue:
    def __init__(
        self, spec: Spec, structure: Structure, records: list[Record], started: float
    ) -> None:
        self.records, self.rule = list(records), EditRule.of(spec)
        self._spec, self._started = spec, started
        widest = max(spec.space["layer"], key=lambda band: len(structure.band(band)))
        self._sampler = EditSampler(spec, widest, self._searched())
        self._is_exhausted = False
        self._running: dict[str, Job] = {}
        self._count = max((int(record.job.trial_id[1:]) for record in records), default=0)

    def _searched(self) -> list[Record]:
        return [record for record in self.records if record.job.baseline is None]

    @property
    def _wants_more(self) -> bool:
        search = self._spec.search
        started = len(self._searched()) + sum(not job.baseline for job in self._running.values())
        # The comparisons need time too.
        is_late = (
            search.time_budget and time.monotonic() - self._started > 0.75 * search.time_budget
        )
        return started < search.trials and not self._is_exhausted and not (is_late and started)

    @property
    def _is_searched(self) -> bool:
        return not self._wants_more and all(job.baseline for job in self._running.values())

    def to_beat(self) -> float | None:
        """The sensitivity that a trial must come near, to be scored in full."""
        if self.rule.objective != "sensitivity" or self._spec.search.sampler == "grid":
            return None
        best = self.rule.best(self.records)
        return best.metrics["sensitivity"] if best else 1.0

    def comparisons(self) -> list[tuple[str, Recipe]]:
        """The baselines' recipes. Those but the original's depend on the search's best."""
        wanted = [(ORIGINAL, recipe_of())]
        nearest = self.rule.nearest(self.records) if self._is_searched else []
        for best in nearest[:1]:
            edit = best.job.recipe.edit
            assert edit is not None
            method = Choice.of(edit.method.name, **edit.method.values, is_random=True)
            wanted.append(
                (RANDOM_EDIT, replace(best.job.recipe, edit=replace(edit, method=method)))
            )
            values = self._length_of_fine_tuning()
            values[PULL.name] = (
                edit.method.values[PULL.name] if edit.method.name == TRAINED else USUAL_PULL
            )
            for rate in FINE_TUNING_RATES[
                : self._spec.search.baseline_trials or FINE_TUNING_TRIALS
            ]:
                tuning = Edit(Choice.of(FINE_TUNING, rate=rate, **values), edit.concepts)
                wanted.append((FINE_TUNING, recipe_of(edit=tuning)))
        return [each for each in wanted if each[0] in (self._spec.search.baselines or ())]

    def _length_of_fine_tuning(self) -> dict[str, float]:
        """As many steps as a trained edit takes.

        The second release trained for a set time. Its runs stand until the search goes on.
        """
        last = max(record.job.trial_id for record in self._searched())
        for record in self.records:
            if record.job.trial_id > last and (seconds := record.params().get("seconds")):
                return {"seconds": seconds}
        return {"steps": self._spec.methods[TRAINED]["steps"]}

    def _missing(self) -> list[tuple[str, Recipe]]:
        jobs = [*(record.job for record in self.records), *self._running.values()]
        known = {(job.baseline, job.recipe) for job in jobs}
        return [each for each in self.comparisons() if each not in known]

    def _start(self, baseline: str | None, recipe: Recipe, draws: dict[str, Any]) -> Job:
        self._count += 1
        job = Job(
            trial_id=f"t{self._count:05d}",
            phase="baseline" if baseline else "search",
            baseline=baseline,
            replicate=0,
            recipe=recipe,
            draws=draws,
        )
        self._running[job.trial_id] = job
        return job

    def next_job(self) -> Job | None:
        """None if the remaining jobs wait for results, or none remain."""
        if missing := self._missing():
            return self._start(*missing[0], {})
        if not self._wants_more or self._sampler.waits_for_a_result:
            return None
        if asked := self._sampler.ask():
            return self._start(None, *asked)
        self._is_exhausted = True
        return self.next_job()

    def finish(self, record: Record) -> None:
        del self._running[record.job.trial_id]
        self.records.append(record)
        if record.job.baseline is None:
            self._sampler.tell(record)

    @property
    def is_finished(self) -> bool:
        return not (self._running or self._wants_more or self._missing())

    def failure(self) -> SweepError | None:
        searched = self._searched()
        failed = [record for record in searched if record.status == "failed"]
        if not failed or len(failed) < len(searched):
            return None
        if len(failed) < FAILURES_BEFORE_GIVING_UP and not self._is_searched:
            return None
        return SweepError(
            f"Every trial fails, so the sweep stops. The first was {failed[0].job.trial_id}: "
            f"{failed[0].error}\n{failed[0].traceback or ''}".strip()
        )

    def progress(self) -> dict[str, tuple[int, int]]:
        done, search = len(self._searched()), self._spec.search
        tuned = search.baseline_trials or FINE_TUNING_TRIALS
        expected = sum(tuned if name == FINE_TUNING else 1 for name in search.baselines or ())
        compared = len(self.records) - done
        return {
            "search": (done, done if self._is_searched else search.trials),
            "baselines": (compared, compared if self.is_finished else max(compared, expected)),
        }
