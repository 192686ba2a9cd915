"""The state of one running sweep. The sweeps of a matrix share the workers."""

from functools import cached_property

from cct.core.errors import InputError, SweepError
from cct.executors.executor import Executor
from cct.nn.context import Context
from cct.records.board import Board
from cct.records.damage import reading, require_keys
from cct.records.folder import FIGURES, MODEL, SPEC, SUMMARY, Folder
from cct.records.journal import Journal
from cct.records.manifest import check_same_sweep
from cct.records.outputs import Outputs
from cct.records.record import Record
from cct.records.recorder import Recorder
from cct.records.results import read_summary
from cct.records.trial_table import table_schema
from cct.run.planned import PlannedSweep
from cct.run.workflow import Evaluator, Workflow, manifest_of
from cct.search.policy import Policy
from cct.search.trial_queue import TrialQueue
from cct.spec.yaml_text import to_yaml
from cct.storage.remote import inside
from cct.storage.store import Store

MODEL_FILES = 2
"""An exported model has two files: its description and its weights."""


class SweepState:
    def __init__(
        self, planned: PlannedSweep, workflow: Workflow, folder: Folder, started: float
    ) -> None:
        self.planned, self.plan, self.workflow = planned, planned.plan, workflow
        self.folder, self._journal, self._started = folder, Journal(folder), started
        self.failure: SweepError | None = None
        self._evaluator: Evaluator | None = None
        if self._journal.cells() is not None:
            raise InputError(f"{folder.shown} holds a matrix of sweeps. Choose another --out.")
        # Planning checked this, but another driver may have used the folder since.
        stored = self._journal.manifest_to_resume()
        if stored is not None:
            check_same_sweep(stored, manifest_of(self.plan), folder.shown)
            self.plan.resume(self._journal)
        self.earlier_records = self._journal.records(workflow.recipe)
        self.outputs, self._summary = Outputs(folder), read_summary(folder.path)
        self._write_description()
        self.recorder = self._new_recorder()

    def _new_recorder(self) -> Recorder:
        return Recorder(self.folder, table_schema(self.plan.columns()), self.earlier_records)

    def _write_description(self) -> None:
        manifest, columns = manifest_of(self.plan), self.plan.columns()
        manifest["in_matrix"] = bool(self.planned.cell.settings)
        manifest["started_with"] = self.planned.started_with
        self._journal.write_manifest(manifest)
        self.folder.write(SPEC, to_yaml(manifest["spec"]).encode())
        Board(self.folder).declare(columns.parameters, columns.main_metrics)

    @cached_property
    def queue(self) -> TrialQueue:
        selection = self.plan.selection()
        for record in self.earlier_records:
            self._check_record(record, selection.policy)
        return TrialQueue(selection, self.earlier_records, self._started)

    def _check_record(self, record: Record, policy: Policy) -> None:
        """Check that a stored record has the metrics and the choices that this spec needs."""
        job, rule = record.job, policy.rule
        place = self._journal.place_of(f"trial-{job.trial_id}")
        if record.status == "ok":
            require_keys(record.metrics, [*rule.objectives, *rule.constraints, *rule.aims], place)
        if not job.replicate and job.baseline in policy.spaces:
            with reading(place):
                policy.spaces[job.baseline].draw(lambda name, _: job.draws[name])

    @property
    def needs_trials(self) -> bool:
        return not self.plan.has_policy or self.queue.has_work()

    def prepare(self, store: Store, context: Context, executor: Executor) -> None:
        """Cache the trials' inputs in the store, unless that was done already."""
        if self._evaluator is None:
            is_first = not self.plan.has_policy
            self._evaluator = self.plan.prepare(store, context, executor)
            self.plan.save(self._journal, self.outputs)
            self._write_description()
            # The table of trials has columns for each concept. A sweep's first run learns only now
            # which concepts were discovered, so it must set up the table again.
            if is_first:
                self.recorder = self._new_recorder()

    @property
    def evaluator(self) -> Evaluator:
        assert self._evaluator is not None
        return self._evaluator

    def close(self) -> None:
        if self._evaluator is not None:
            self._evaluator.close()

    @property
    def is_answered(self) -> bool:
        """Whether `summary.json` is up to date with the recorded trials."""
        summary = self._summary
        if summary is None:
            return False
        with reading(inside(self.folder.shown, SUMMARY)):
            models = (summary["winner"], *summary["baselines"].values())
            named = {model["trial_id"] for model in models if model}
        recorded = {record.job.trial_id for record in self.queue.records}
        return (
            summary["records"] == len(self.earlier_records) == len(recorded) and named <= recorded
        )

    def winner_to_restore(self) -> Record | None:
        """Return the winner's record, if its exported model or pictures are missing or changed."""
        winner = self._summary and self._summary["winner"]
        is_whole = self.outputs.are_whole(MODEL, MODEL_FILES) and self.outputs.are_whole(FIGURES)
        if not winner or is_whole:
            return None
        return next(r for r in self.queue.records if r.job.trial_id == winner["trial_id"])
