"""A whole sweep, or a matrix of them, from validated specs to the answers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from cct.core.console import console, warn
from cct.core.errors import InputError, SweepError
from cct.core.process_state import handling_signals
from cct.executors.executor import Executor
from cct.nn.context import Context, threads
from cct.nn.devices import best_device, full_precision, unusable_cards
from cct.planning.sweeps import PlannedSweep, data_identity, plan_sweeps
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
from cct.run.in_place import run_in_place
from cct.run.state import SweepState
from cct.sources.autoencoder import Autoencoder
from cct.spec.matrix import Matrix, describe
from cct.storage.atomic import json_bytes
from cct.storage.remote import inside
from cct.storage.store import Store, opened_store
from cct.storage.upkeep import INPUT_STAGES, trim

TRIM_SECONDS = 10.0


def default_folder(matrix: Matrix) -> str:
    return str(Path("runs") / matrix.shared.name)


def run_sweep(matrix: Matrix, out: str, executor: Executor, *, is_brief: bool = False) -> Results:
    """A brief sweep finds the same winner, but writes no report and skips the probes for it."""
    started, shared = time.monotonic(), matrix.shared
    context = Context(device=torch.device("cpu") if shared.resources.gpu == 0 else best_device())
    for warning in unusable_cards() if shared.resources.gpu != 0 else ():
        warn(warning)
    with (
        handling_signals(),
        full_precision(context.device),
        opened_store(shared.store.path or default_store(out)) as store,
    ):
        check_is_ours(Folder.at(out))
        if shared.is_in_place:
            with _explaining_write_errors():
                return run_in_place(shared, out, executor, store, context)
        planned = [replace(each, is_brief=is_brief) for each in plan_sweeps(matrix, out)]
        with _explaining_write_errors(), _held(planned, out, started) as (folder, sweeps):
            if working := [sweep for sweep in sweeps if sweep.needs_trials]:
                with executor.started(shared.resources, store, folder.identity):
                    _run_trials(working, executor, store, context, shared.store.max_gb)
            for sweep in sweeps:
                sweep.failure = sweep.failure or sweep.queue.failure()
                if sweep.failure is None:
                    with threads(shared.resources.cpu):
                        write_answer(sweep, store, context)
            results = _write_overview(sweeps, folder, out)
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
def _held(
    planned: list[PlannedSweep], out: str, started: float
) -> Iterator[tuple[Folder, list[SweepState]]]:
    """The folder `out` and its sweeps, locked against other drivers."""
    with ExitStack() as locks:
        folder = locks.enter_context(hold_folder(out))
        if not planned[0].cell.settings:
            sweeps = [SweepState(planned[0], folder, started)]
        elif Journal(folder).manifest() is not None:
            raise InputError(
                f"{folder.shown} holds a single sweep, not a matrix. Choose another --out."
            )
        else:
            sweeps = [
                SweepState(
                    each, locks.enter_context(hold_folder(inside(out, each.cell.folder))), started
                )
                for each in planned
            ]
            Outputs(folder).clear(FIGURES)
            folder.remove(SUMMARY)
            folder.remove(REPORT)
            cells = [
                {"folder": each.cell.folder, "settings": each.cell.settings} for each in planned
            ]
            Journal(folder).write_cells(cells, planned[0].problem.spec.store.path)
        for line in dict.fromkeys(n for each in planned for n in each.problem.dataset.account):
            console.print(line)
        if recorded := sum(len(sweep.earlier_records) for sweep in sweeps):
            console.print(f"Going on from {recorded} recorded trials in {folder.shown}")
        for warning in dict.fromkeys(w for each in planned for w in each.problem.warnings):
            warn(warning)
        yield folder, sweeps


def _prepare(sweeps: list[SweepState], executor: Executor, store: Store, context: Context) -> None:
    """Sweeps on the same data go together, so that it is read once."""
    for sweep in sorted(sweeps, key=lambda each: data_identity(each.planned.cell.spec)):
        source = sweep.planned.problem.source
        is_heavy = source.backbone is not None and not isinstance(source.backbone, Autoencoder)
        with (
            executor.extractor(source, sweep.planned.source)
            if is_heavy
            else nullcontext() as extract
        ):
            sweep.prepare(store, context, extract)
    for sweep in sweeps:
        sweep.planned.forget_inputs()
    torch.cuda.empty_cache()  # Trials need the card that the driver extracted on.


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
        state = partial(state_of, [sweep.queue for sweep in sweeps], time.monotonic())
        display = stack.enter_context(live_display(state))
        return [*(sweep.recorder.refresh for sweep in sweeps), display, trim_now_and_then]

    with ExitStack() as stack:
        executor.run(Dispatcher(sweeps, prepare))


def _write_overview(sweeps: list[SweepState], folder: Folder, out: str) -> Results:
    """The figures and the report, and for a matrix its summary. Raises if a sweep failed."""
    is_matrix = bool(sweeps[0].planned.cell.settings)
    if failed := [sweep for sweep in sweeps if sweep.failure is not None]:
        write_report(out)
        settings = describe(failed[0].planned.cell.settings)
        which = f"{len(failed)} of {len(sweeps)} sweeps have no answer. With {settings}: "
        raise SweepError(f"{which * is_matrix}{failed[0].failure}")
    results = load_results(out if is_matrix else folder.path)
    if is_matrix:
        folder.write(SUMMARY, json_bytes(results.summary))
    if not sweeps[0].planned.is_brief:
        write_figures(results, Outputs(folder))
        write_report(out)
    return results
