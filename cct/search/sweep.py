"""A whole sweep, or a matrix of them, from validated specs to the answers."""

import time
from contextlib import ExitStack
from pathlib import Path

import torch

from cct.analysis.answer import Answering
from cct.analysis.figures import write_figures
from cct.atomic import write_json
from cct.context import Context, best_device, threads
from cct.errors import InputError, SweepError
from cct.planning.cells import Planned, plan_cells
from cct.progress import console
from cct.records.folder import FIGURES, REPORT, SUMMARY, Folder, default_store, hold_folder
from cct.records.journal import Journal
from cct.remote import inside
from cct.report.writing import write_report
from cct.results import Results, load_results
from cct.search.lane import Lane
from cct.search.ray_session import check_address, ray_session
from cct.search.signals import handling_signals
from cct.spec.matrix import Matrix, describe
from cct.store import Store
from cct.store_upkeep import trim


def default_folder(matrix: Matrix) -> str:
    return str(Path("runs") / matrix.shared.name)


def run_sweep(matrix: Matrix, out: str, address: str | None) -> Results:
    started, shared = time.monotonic(), matrix.shared
    with handling_signals():
        if address is not None:
            check_address(address)
        cells = plan_cells(matrix)
        store = Store(shared.store.path or default_store(out))
        try:
            with ExitStack() as held:
                folder = held.enter_context(hold_folder(out))
                if matrix.is_single:
                    lanes = [Lane(cells[0], folder, started)]
                else:
                    lanes = _open_matrix(cells, out, folder, held, started)
                _run(lanes, store, address, folder)
                if (failure := _failure(lanes)) is not None:
                    write_report(out)
                    raise failure
                results = load_results(folder.path if matrix.is_single else out)
                if not matrix.is_single:
                    write_json(folder.path / SUMMARY, results.summary)
                    folder.publish(folder.path / SUMMARY)
                write_figures(results, folder)
                write_report(out)
                if shared.store.max_gb is not None:
                    trim(store.folder, shared.store.max_gb)
                return results
        except OSError as error:
            raise SweepError(
                f"Writing failed: {error}. Mend that, and run the same command to go on. No "
                "recorded trial is lost."
            ) from error


def _open_matrix(
    cells: list[Planned], out: str, folder: Folder, held: ExitStack, started: float
) -> list[Lane]:
    journal = Journal(folder)
    if journal.manifest() is not None:
        raise InputError(
            f"{folder.shown} holds a single sweep, not a matrix. Choose another --out."
        )
    lanes = [
        Lane(each, held.enter_context(hold_folder(inside(out, each.cell.folder))), started)
        for each in cells
    ]
    listed = [{"folder": each.cell.folder, "settings": each.cell.settings} for each in cells]
    folder.remove(SUMMARY)
    folder.remove(FIGURES)
    folder.remove(REPORT)
    journal.write_cells(listed, cells[0].problem.spec.store.path)
    return lanes


def _run(lanes: list[Lane], store: Store, address: str | None, folder: Folder) -> None:
    resources = lanes[0].planned.problem.spec.resources
    context = Context(device=torch.device("cpu") if resources.gpu == 0 else best_device())
    if recorded := sum(len(lane.plan.records) for lane in lanes):
        console.print(f"Going on from {recorded} recorded trials in {folder.shown}")
    for warning in dict.fromkeys(w for lane in lanes for w in lane.problem.warnings):
        console.print(f"Warning: {warning}", style="yellow")
    if working := [lane for lane in lanes if lane.plan.has_work()]:
        with ray_session(address), handling_signals():  # Ray installs a SIGTERM handler of its own.
            from cct.search.running import run_lanes

            run_lanes(working, store, context, None if address is None else folder.identity)
    for lane in lanes:
        settings, plan = lane.planned.cell.settings, lane.plan
        lane.note_if_hopeless()
        if lane.failure is None and not lane.is_answered:
            staged = lane.stage(store, context)
            assert lane.survey is not None
            console.print(
                "Scoring the winner and the baselines on test"
                + f", with {describe(settings)}" * bool(settings)
            )
            lane.folder.remove(REPORT)  # It must not outlast the model it describes.
            with threads(resources.cpu):
                answering = Answering(
                    lane.problem, lane.survey, staged, plan.standing, plan.records, store, context
                )
                answering.write(lane.folder)


def _failure(lanes: list[Lane]) -> SweepError | None:
    if not (failed := [lane for lane in lanes if lane.failure is not None]):
        return None
    settings = failed[0].planned.cell.settings
    which = f"{len(failed)} of {len(lanes)} sweeps have no answer. With {describe(settings)}: "
    return SweepError(f"{which if settings else ''}{failed[0].failure}")
