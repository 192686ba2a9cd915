"""One sweep while it runs. A matrix has many, and they share the workers."""

from dataclasses import dataclass

from cct.atomic import write_text
from cct.context import Context
from cct.errors import InputError, SweepError
from cct.planning.cells import Planned
from cct.planning.staging import Staged, describe_sweep, stage_inputs
from cct.records.board import Board
from cct.records.folder import SPEC, SUMMARY, Folder
from cct.records.journal import Journal, read_versioned
from cct.records.manifest import check_same_sweep
from cct.records.recorder import Recorder
from cct.results import SUMMARY_FORMAT
from cct.search.plan import Plan
from cct.sources.source import Extract
from cct.spec.yaml_text import to_yaml
from cct.store import Store

BOARD_METRICS = ("accuracy", "group_balanced_accuracy")


@dataclass
class Lane:
    planned: Planned
    plan: Plan
    recorder: Recorder
    staged: Staged | None = None
    failure: SweepError | None = None

    @classmethod
    def open(cls, planned: Planned, folder: Folder, started: float) -> "Lane":
        problem, journal = planned.problem, Journal(folder)
        spec, schema, records = problem.spec, problem.dataset.schema, journal.records()
        if journal.cells() is not None:
            raise InputError(f"{folder.shown} holds a matrix of sweeps. Choose another --out.")
        manifest = describe_sweep(problem, planned.source)
        if records:
            check_same_sweep(journal.require_manifest(), manifest, folder.shown)
        journal.write_manifest({**manifest, "in_matrix": bool(planned.cell.settings)})
        write_text(folder.path / SPEC, to_yaml(manifest["spec"]))
        folder.publish(folder.path / SPEC)
        leakages = [f"leakage/{name}" for name in schema.names()]
        Board(folder).declare(list(dict.fromkeys([*spec.judged_on, *BOARD_METRICS, *leakages])))
        return cls(
            planned, Plan(spec, problem.space, records, started), Recorder(folder, schema, records)
        )

    def stage(self, store: Store, context: Context, extract: Extract | None = None) -> Staged:
        planned = self.planned
        self.staged = self.staged or stage_inputs(
            planned.problem, planned.source, store, context, extract, planned.with_inputs
        )
        return self.staged

    def note_if_hopeless(self) -> None:
        try:
            self.plan.give_up_if_hopeless()
        except SweepError as error:
            self.failure = self.failure or error

    @property
    def is_answered(self) -> bool:
        path = self.recorder.folder.path / SUMMARY
        return path.exists() and read_versioned(path, SUMMARY_FORMAT)["records"] == len(
            self.plan.records
        )
