"""A whole sweep, from a validated spec to its answer."""

import time
from pathlib import Path

import torch

from cct.analysis.answer import Answering
from cct.atomic import write_text
from cct.context import Context, best_device, threads
from cct.errors import SweepError
from cct.planning.problem import Problem, plan_problem
from cct.planning.staging import describe_sweep, source_key, stage_inputs
from cct.progress import console
from cct.records.board import Board
from cct.records.folder import SPEC, SUMMARY, Folder, default_store, hold_folder
from cct.records.journal import Journal, read_versioned
from cct.records.manifest import check_same_sweep
from cct.records.recorder import Recorder
from cct.results import SUMMARY_FORMAT, Results, load_results
from cct.search.plan import Plan
from cct.search.ray_session import check_address, ray_session
from cct.search.signals import handling_signals
from cct.spec.schema import Spec
from cct.spec.yaml_text import to_yaml
from cct.store import Store
from cct.store_upkeep import trim

BOARD_METRICS = ("accuracy", "group_balanced_accuracy")


def default_folder(spec: Spec) -> str:
    return str(Path("runs") / spec.name)


def run_sweep(spec: Spec, out: str, address: str | None) -> Results:
    started = time.monotonic()
    with handling_signals():
        if address is not None:
            check_address(address)
        problem = plan_problem(spec)
        store = Store(spec.store.path or default_store(out))
        try:
            with hold_folder(out) as folder:
                _sweep_in(folder, problem, store, address, started)
                return load_results(folder.path)
        except OSError as error:
            raise SweepError(
                f"Writing failed: {error}. Mend that, and run the same command to go on. No "
                "recorded trial is lost."
            ) from error


def _is_answered(folder: Folder, records: int) -> bool:
    if not (folder.path / SUMMARY).exists():
        return False
    return bool(read_versioned(folder.path / SUMMARY, SUMMARY_FORMAT)["records"] == records)


def _sweep_in(
    folder: Folder, problem: Problem, store: Store, address: str | None, started: float
) -> None:
    spec, schema, journal = problem.spec, problem.dataset.schema, Journal(folder)
    source = source_key(problem)
    manifest, records = describe_sweep(problem, source), journal.records()
    if records:
        check_same_sweep(journal.require_manifest(), manifest, folder.shown)
        console.print(f"Going on from {len(records)} recorded trials in {folder.shown}")
    for warning in problem.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    journal.write_manifest(manifest)
    write_text(folder.path / SPEC, to_yaml(manifest["spec"]))
    folder.publish(folder.path / SPEC)
    leakages = [f"leakage/{name}" for name in schema.names()]
    Board(folder).declare(list(dict.fromkeys([*spec.judged_on, *BOARD_METRICS, *leakages])))
    recorder = Recorder(folder, schema, records)
    context = Context(device=torch.device("cpu") if spec.resources.gpu == 0 else best_device())

    plan = Plan(spec, problem.space, records, started)
    if plan.has_work():
        with ray_session(address), handling_signals():  # Ray installs a SIGTERM handler of its own.
            from cct.search.running import run_plan

            staged = run_plan(
                problem, source, plan, recorder, store, context, on_cluster=address is not None
            )
    elif _is_answered(folder, len(records)):
        return
    else:
        staged = stage_inputs(problem, source, store, context)
    plan.give_up_if_hopeless()
    console.print("Scoring the winner and the baselines on test")
    with threads(spec.resources.cpu):
        Answering(problem, staged, plan.standing, plan.records, store, context).write(folder)
    if spec.store.max_gb is not None:
        trim(store.folder, spec.store.max_gb)
