"""A sweep that edits a model in place, from its spec to its answer."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache

from cct.core.console import console, printable, warn
from cct.core.errors import InputError
from cct.core.parameters import PARAMETERS, Parameter
from cct.editing.methods import EDIT_METHODS, TRAINED
from cct.editing.task import EditTask
from cct.editing.workspace import release_workspace
from cct.executors.executor import Assignment, Executor, Report
from cct.nn.context import Context
from cct.planning.in_place.inputs import describe_sweep, network_key, store_inputs
from cct.planning.in_place.problem import EditProblem, plan_in_place
from cct.planning.resume import given_keys, under_stored_rules, with_stored_defaults
from cct.records.board import Board
from cct.records.folder import SPEC, Folder, hold_folder
from cct.records.journal import Journal
from cct.records.manifest import check_same_sweep, library_versions
from cct.records.recorder import Recorder
from cct.records.results import Results, load_results
from cct.records.trial_table import table_schema
from cct.report.in_place import describe_edit
from cct.report.write import write_report
from cct.run.dispatch import check_store
from cct.run.display import Counts, live_display
from cct.run.in_place_answer import write_answer
from cct.search.in_place.queue import EditQueue
from cct.spec.schema import Spec
from cct.spec.yaml_text import to_yaml
from cct.storage.store import Key, Store
from cct.storage.upkeep import trim

COLUMNS = [
    *(PARAMETERS[name] for name in ("layer", "transfer", "method")),
    *{method.searched.name: method.searched for method in EDIT_METHODS.values()}.values(),
    Parameter("rate", float),
]


class _Work:
    def __init__(self, task: EditTask, queue: EditQueue, recorder: Recorder, spec: Spec) -> None:
        self.tasks, self.chores = [task], list[Callable[[], None]]([recorder.refresh])
        self._queue, self._recorder, self._spec = queue, recorder, spec

    @property
    def finished(self) -> bool:
        return self._queue.is_finished

    def prepare(self) -> None:
        """The task is stored already."""

    def next_assignment(self, slots: int) -> Assignment | None:
        if (job := self._queue.next_job()) is None:
            return None
        if job.baseline:
            return Assignment(sweep=0, job=job)
        # Beside its training, scoring such a trial in full costs next to nothing.
        is_trained = job.recipe.params["method"] == TRAINED
        limit, to_beat = (
            self._spec.search.trial_time_limit,
            None if is_trained else self._queue.to_beat(),
        )
        return Assignment(sweep=0, job=job, time_limit=limit, to_beat=to_beat)

    def finish(self, assignment: Assignment, report: Report) -> None:
        check_store(report)
        self._recorder.add(report.record, report.curves)
        self._queue.finish(report.record)
        if failure := self._queue.failure():
            raise failure

    def tick(self) -> None:
        for chore in self.chores:
            chore()

    def state(self) -> tuple[Counts, str]:
        if (best := self._queue.rule.best(self._queue.records)) is None:
            return self._queue.progress(), "Best so far: none within the bounds"
        figures = ", ".join(
            f"{n} {best.metrics[n]:.3f}" for n in (self._queue.rule.objective, "drift")
        )
        edit = describe_edit(best.suppress or [], best.params())
        return self._queue.progress(), printable(
            f"Best so far: validation {figures}, suppressing {edit}"
        )


def _begin(request: Spec, problem: EditProblem, source: Key, folder: Folder) -> None:
    """Write what identifies the sweep, unless the folder holds another."""
    journal, manifest = Journal(folder), describe_sweep(problem, source)
    if journal.cells() is not None:
        raise InputError(f"{folder.shown} holds a matrix of sweeps. Choose another --out.")
    started_with = {"given": given_keys(request), "versions": library_versions()}
    if stored := journal.manifest_to_resume():
        check_same_sweep(stored, manifest, folder.shown)
        started_with = stored["started_with"]
    more = {"in_place": True, "started_with": started_with}
    journal.write_manifest(manifest | more)
    folder.write(SPEC, to_yaml(manifest["spec"]).encode())
    Board(folder).declare(COLUMNS, problem.metrics)


def _planned(request: Spec, out: str) -> EditProblem:
    """A sweep that has begun goes on under the defaults that it was started with."""
    manifest = Journal(folder := Folder.at(out)).manifest_to_resume()
    if manifest is None:
        return plan_in_place(request)
    if manifest["spec"]["space"].get("transfer") != request.space["transfer"]:
        raise InputError(f"{folder.shown} holds a sweep with new heads. Choose another --out.")
    try:
        spec = with_stored_defaults(request, manifest)
        if "trials" not in request.search.model_fields_set:
            spec.search.trials = manifest["spec"]["search"]["trials"]
        return plan_in_place(spec)
    except InputError:
        # The stored defaults may not suit a changed spec. `_begin` names the change.
        return plan_in_place(under_stored_rules(request, manifest))


def run_in_place(
    request: Spec, out: str, executor: Executor, store: Store, context: Context
) -> Results:
    started, problem = time.monotonic(), _planned(request, out)
    spec, source = problem.spec, network_key(problem)
    inputs = cache(lambda: store_inputs(problem, source, store, context.device))
    with hold_folder(out) as folder, ExitStack() as stack:
        stack.callback(release_workspace)
        _begin(request, problem, source, folder)
        records = Journal(folder).records()
        console.print(problem.account())
        if records:
            console.print(f"Going on from {len(records)} recorded trials in {folder.shown}")
        for warning in problem.warnings:
            warn(warning)
        recorder = Recorder(folder, table_schema(COLUMNS, problem.metrics), records)
        queue = EditQueue(spec, problem.structure, records, started)
        if not queue.is_finished:
            with executor.started(spec.resources, store, folder.identity), ExitStack() as running:
                work = _Work(inputs().task, queue, recorder, spec)
                running.callback(recorder.refresh, at_once=True)
                work.chores.append(running.enter_context(live_display(work.state)))
                executor.run(work)
        if failure := queue.failure():
            raise failure
        write_answer(problem, inputs, queue, folder, store, context)
        write_report(out)
        if spec.store.max_gb is not None:
            trim(store.folder, spec.store.max_gb)
        return load_results(folder.path)
