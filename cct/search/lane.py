"""One sweep while it runs. A matrix has many, and they share the workers."""

from dataclasses import replace

from cct.analysis.discoveries import write_discoveries
from cct.atomic import write_text
from cct.config import INPUT_LAYER
from cct.context import Context
from cct.errors import InputError, SweepError, listing
from cct.planning.cells import Planned
from cct.planning.staging import Staged, describe_sweep, stage_inputs
from cct.planning.surveying import Survey, survey, survey_warnings, surveyed
from cct.progress import console
from cct.records.board import Board
from cct.records.folder import DISCOVERED, SPEC, SUMMARY, Folder
from cct.records.journal import Journal, read_versioned
from cct.records.manifest import check_same_sweep
from cct.records.record import Job, Record
from cct.records.recorder import Recorder
from cct.results import SUMMARY_FORMAT
from cct.search.plan import Plan
from cct.sources.source import Extract
from cct.spec.yaml_text import to_yaml
from cct.store import Store
from cct.task import StoredSplit

BOARD_METRICS = ("accuracy", "group_balanced_accuracy")


class Lane:
    """Until it is staged for the first time, its problem and plan lack the survey."""

    def __init__(self, planned: Planned, folder: Folder, started: float) -> None:
        self.planned, self.folder = planned, folder
        self.survey: Survey | None = None
        self.failure: SweepError | None = None
        self._started = started
        self._staged: Staged | None = None
        journal = Journal(folder)
        if journal.cells() is not None:
            raise InputError(f"{folder.shown} holds a matrix of sweeps. Choose another --out.")
        self._manifest = describe_sweep(planned.problem, planned.source)
        if records := journal.records():
            check_same_sweep(journal.require_manifest(), self._manifest, folder.shown)
            self.survey = Survey(**journal.survey())
        self._settle(records)

    def _settle(self, records: list[Record]) -> None:
        problem, folder = self.planned.problem, self.folder
        self.problem = problem if self.survey is None else surveyed(problem, self.survey)
        spec, dataset = problem.spec, self.problem.dataset
        settled = {
            "codebook": dataset.codebook.to_json(),
            "in_matrix": bool(self.planned.cell.settings),
        }
        Journal(folder).write_manifest(self._manifest | settled)
        write_text(folder.path / SPEC, to_yaml(self._manifest["spec"]))
        folder.publish(folder.path / SPEC)
        leakages = [f"leakage/{name}" for name in self.problem.space.concepts]
        Board(folder).declare(list(dict.fromkeys([*spec.judged_on, *BOARD_METRICS, *leakages])))
        self.plan = Plan(spec, self.problem.space, records, self._started)
        self.recorder = Recorder(folder, dataset.schema, records)

    def stage(self, store: Store, context: Context, extract: Extract | None = None) -> Staged:
        def staged() -> Staged:
            planned = self.planned
            return stage_inputs(
                self.problem, planned.source, store, context, extract, planned.with_inputs
            )

        if self.survey is None:
            self._take_survey(staged(), store)
        self._staged = self._staged or staged()
        return self._staged

    def _take_survey(self, staged: Staged, store: Store) -> None:
        self.survey = found = survey(self.problem, staged, store)
        Journal(self.folder).write_survey(found.to_json())
        self._settle([])
        self.folder.remove(DISCOVERED)
        if found.discovered:
            inputs = store.get(staged.task.representative.features).tensors[INPUT_LAYER]
            dataset = surveyed(self.planned.with_inputs(), found).dataset
            write_discoveries(found.discovered, dataset, inputs, self.folder)
        space = self.problem.space
        if space.screened_out:
            console.print(
                f"Of {len(space.searched) + len(space.screened_out)} concepts, the screen suspects "
                f"{listing(space.searched) or 'none'}. The others are tried at the end."
            )
        for warning in survey_warnings(found, self.problem.dataset.schema):
            console.print(f"Warning: {warning}", style="yellow")

    def audits(self) -> list[tuple[Job, StoredSplit]]:
        """Once the plan is finished: the models that the answer will probe, and on which rows."""
        assert self._staged is not None
        if not self.plan.standing.tuned(None):
            return []
        chosen = self.plan.standing.chosen(self.problem.spec.search.baselines or ())
        runs = {
            # Without an edit or a network of its own, a model sees only its layer.
            config if config.suppress or config.has_own_network else config.layer: run
            for _, run in chosen.values()
            for config in [run.final_config]
        }
        return [
            (replace(run.job, config=run.final_config), self._staged.test) for run in runs.values()
        ]

    def note_if_hopeless(self) -> None:
        try:
            self.plan.give_up_if_hopeless()
        except SweepError as error:
            self.failure = self.failure or error

    @property
    def is_answered(self) -> bool:
        path = self.folder.path / SUMMARY
        return path.exists() and read_versioned(path, SUMMARY_FORMAT)["records"] == len(
            self.plan.records
        )
