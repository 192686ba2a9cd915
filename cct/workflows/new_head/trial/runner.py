"""The runner of trials with a new head."""

from collections.abc import Mapping

from cct.executors.runner import Outcome, Runner
from cct.nn.context import Context
from cct.records.record import Job
from cct.storage.store import Store
from cct.workflows.new_head.trial.base import Trial
from cct.workflows.new_head.trial.recipe import head_recipe
from cct.workflows.new_head.trial.stages import train_model
from cct.workflows.new_head.trial.task import StoredSplit, Task
from cct.workflows.new_head.trial.trial import final_probes, run_trial


class HeadRunner(Runner):
    def __init__(self, task: Task) -> None:
        self.task, self.seed, self.judged_on = task, task.seed, task.scoring.judged_on

    def trial(self, job: Job, store: Store, context: Context) -> Trial:
        task = self.task.on_sample() if job.on_sample else self.task
        return Trial(task, head_recipe(job.recipe), job.replicate, store, context)

    def score(self, job: Job, store: Store, context: Context, to_beat: float | None) -> Outcome:
        return run_trial(self.trial(job, store, context))

    def prepare_test(self, job: Job, rows: StoredSplit, store: Store, context: Context) -> None:
        trial = self.trial(job, store, context).final()
        final_probes(trial, train_model(trial), rows)

    def progress(
        self, job: Job, stage: str, epoch: int, figures: Mapping[str, float]
    ) -> tuple[float, float] | None:
        if stage != "target":
            return None
        return epoch / job.recipe.params["epochs"], figures[self.task.target.watched_figure]
