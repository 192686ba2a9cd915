"""Running a sweep, or a matrix of sweeps, from validated specs to the written results."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch

from cct.core import memory
from cct.core.console import console, warn
from cct.core.errors import InputError, SweepError
from cct.core.process_state import handling_signals
from cct.executors.executor import Executor
from cct.nn.context import Context
from cct.nn.devices import device_for, full_precision, unusable_cards
from cct.records.folder import (
    FIGURES,
    REPORT,
    SUMMARY,
    Folder,
    check_is_ours,
    default_store,
    hold_folder,
)
from cct.records.journal import Journal
from cct.records.outputs import Outputs
from cct.records.results import Results, load_results
from cct.report.figures import write_figures
from cct.report.write import write_report
from cct.run.answer import write_answer
from cct.run.dispatch import Chore, Dispatcher
from cct.run.display import live_display, state_of
from cct.run.planned import PlannedSweep, by_data, plan_sweeps
from cct.run.state import SweepState
from cct.run.time_left import TimeLeft
from cct.run.workflow import Workflow
from cct.spec.matrix import Matrix, describe
from cct.storage.atomic import json_bytes
from cct.storage.remote import inside
from cct.storage.store import Store, opened_store
from cct.storage.upkeep import INPUT_STAGES, trim

TRIM_SECONDS = 10.0
"""Trimming the store lists all its files, so it is done at most this often."""


def default_folder(matrix: Matrix) -> str:
    return str(Path("runs") / matrix.shared.name)


def run_sweep(matrix: Matrix, workflow: Workflow, out: str, executor: Executor) -> Results:
    """Run the matrix's sweeps into the folder `out`, or go on with those that are there."""
    started, shared = time.monotonic(), matrix.shared
    context = Context(device=device_for(shared.resources.gpu))
    if shared.resources.gpu != 0:
        for warning in unusable_cards():
            warn(warning)
    with (
        handling_signals(),
        full_precision(context.device),
        opened_store(shared.store.path or default_store(out)) as store,
    ):
        check_is_ours(Folder.at(out))
        planned = plan_sweeps(matrix, workflow, out)
        with (
            _explaining_write_errors(),
            _locked_sweeps(planned, workflow, out, started) as (folder, sweeps),
        ):
            working = [sweep for sweep in sweeps if sweep.needs_trials]
            if working:
                resources = shared.resources
                resources = workflow.local_resources(resources) if executor.is_local else resources
                with executor.started(resources, store, folder.identity):
                    _run_trials(working, executor, store, context, shared.store.max_gb)
            for sweep in sweeps:
                sweep.failure = sweep.failure or sweep.queue.failure()
                if sweep.failure is None:
                    write_answer(sweep, store, context)
            results = _write_overview(sweeps, workflow, folder, out)
            if shared.store.max_gb is not None:
                trim(store.folder, shared.store.max_gb)
            return results


@contextmanager
def _explaining_write_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SweepError(
            f"Writing failed: {error}. Mend that, and run the same command to go on. No recorded "
            "trial is lost."
        ) from error


@contextmanager
def _locked_sweeps(
    planned: list[PlannedSweep], workflow: Workflow, out: str, started: float
) -> Iterator[tuple[Folder, list[SweepState]]]:
    """Yield the folder `out` and its sweeps, locked against other drivers."""
    with ExitStack() as locks:
        folder = locks.enter_context(hold_folder(out))
        if not planned[0].cell.settings:
            sweeps = [SweepState(planned[0], workflow, folder, started)]
        elif Journal(folder).manifest() is not None:
            raise InputError(
                f"{folder.shown} holds a single sweep, not a matrix. Choose another --out."
            )
        else:
            sweeps = [
                SweepState(
                    each,
                    workflow,
                    locks.enter_context(hold_folder(inside(out, each.cell.folder))),
                    started,
                )
                for each in planned
            ]
            Outputs(folder).clear(FIGURES)
            folder.remove(SUMMARY)
            folder.remove(REPORT)
            cells = [
                {"folder": each.cell.folder, "settings": each.cell.settings} for each in planned
            ]
            Journal(folder).write_cells(cells, planned[0].plan.spec.store.path)
        for sweep in sweeps:
            locks.callback(sweep.close)
        for line in dict.fromkeys(line for each in planned for line in each.plan.account):
            console.print(line)
        recorded = sum(len(sweep.earlier_records) for sweep in sweeps)
        if recorded:
            console.print(f"Going on from {recorded} recorded trials in {folder.shown}")
        for warning in dict.fromkeys(w for each in planned for w in each.warnings):
            warn(warning)
        yield folder, sweeps


def _prepare(sweeps: list[SweepState], executor: Executor, store: Store, context: Context) -> None:
    for sweep in sorted(sweeps, key=lambda each: by_data(each.planned.cell)):
        sweep.prepare(store, context, executor)
        sweep.plan.release_inputs()
    sweeps[0].workflow.release_inputs()
    memory.return_freed_memory()
    torch.cuda.empty_cache()  # Free the GPU memory of feature extraction for the trials.


def _run_trials(
    sweeps: list[SweepState],
    executor: Executor,
    store: Store,
    context: Context,
    max_gb: float | None,
) -> None:
    last_trimmed = time.monotonic()

    def trim_now_and_then() -> None:
        nonlocal last_trimmed
        if max_gb is not None and time.monotonic() - last_trimmed >= TRIM_SECONDS:
            trim(store.folder, max_gb, spared=(*INPUT_STAGES, "checkpoint"))
            last_trimmed = time.monotonic()

    def prepare() -> list[Chore]:
        _prepare(sweeps, executor, store, context)
        for sweep in sweeps:
            stack.callback(sweep.recorder.refresh, at_once=True)
        queues = [sweep.queue for sweep in sweeps]
        state = partial(state_of, queues, sweeps[0].workflow.report, TimeLeft(queues))
        display = stack.enter_context(live_display(state))
        return [*(sweep.recorder.refresh for sweep in sweeps), display, trim_now_and_then]

    with ExitStack() as stack:
        executor.run(Dispatcher(sweeps, prepare))


def _write_overview(
    sweeps: list[SweepState], workflow: Workflow, folder: Folder, out: str
) -> Results:
    """Write the figures, the report and a matrix's summary. Raise if a sweep has failed."""
    is_matrix = bool(sweeps[0].planned.cell.settings)
    failed = [sweep for sweep in sweeps if sweep.failure is not None]
    if failed:
        write_report(out, workflow.report)
        settings = describe(failed[0].planned.cell.settings)
        which = f"{len(failed)} of {len(sweeps)} sweeps have no answer. With {settings}: "
        raise SweepError(f"{which if is_matrix else ''}{failed[0].failure}")
    results = load_results(out if is_matrix else folder.path)
    if is_matrix:
        folder.write(SUMMARY, json_bytes(results.summary))
    if not workflow.is_brief:
        write_figures(results, workflow.report, Outputs(folder))
        write_report(out, workflow.report)
    return results
