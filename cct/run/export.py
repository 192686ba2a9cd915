"""Turning any recorded trial into a model folder."""

import hashlib
from contextlib import closing
from pathlib import Path
from typing import Any

import torch

from cct.core.console import warn
from cct.core.errors import InputError, not_one_of
from cct.executors.executor import Executor
from cct.model.files import DESCRIPTION_FILE, WEIGHTS_FILE, Files, write_files
from cct.model.formats import check_can_be_made, converted
from cct.model.formats.readme import Provenance
from cct.model.load import announce_code
from cct.nn.context import Context
from cct.nn.devices import best_device, full_precision
from cct.records.folder import JOURNAL, MODEL, SUMMARY, Folder
from cct.records.journal import Journal, store_of
from cct.records.manifest import check_same_sweep
from cct.records.record import Record
from cct.records.results import read_summary
from cct.run.workflow import Manifest, Workflow, manifest_of
from cct.spec.loader import load_spec
from cct.storage.remote import local_copy, shown
from cct.storage.store import Store, opened_store


def _find_trial(
    folder: Folder, summary: dict[str, Any] | None, trial: str, workflow: Workflow
) -> Record:
    records = {record.job.trial_id: record for record in Journal(folder).records(workflow.recipe)}
    named = {}
    if summary:
        models = {"winner": summary["winner"], **summary["baselines"]}
        named = {name: model["trial_id"] for name, model in models.items() if model}
    record = records.get(named.get(trial, trial))
    if record is None and trial in named:
        raise InputError(
            f"--trial: the record of {trial}, {named[trial]}, is missing from the journal. Run "
            "the sweep again to rebuild it."
        )
    if record is None:
        raise not_one_of("--trial", "trial", trial, [*named, *records])
    if record.status != "ok":
        raise InputError(
            f"--trial: {trial} has the status {record.status}, so it has no model. Name one that "
            "is ok."
        )
    return record


def _device_of(run: Record) -> torch.device:
    """Return the kind of device that the trial ran on. Another would round differently."""
    device = torch.device("cpu") if run.device == "cpu" else best_device()
    if run.device not in (None, device.type):
        warn(
            f"{run.job.trial_id} ran on a GPU, and there is none here. Trained again on the CPU, "
            "it will not score exactly as recorded."
        )
    return device


def _trained_again(
    workflow: Workflow, folder: Folder, manifest: Manifest, run: Record, store: Store
) -> Files:
    """Rebuild a trial's model from the data, recomputing the steps that are no longer cached."""
    journal = Journal(folder)
    journal.survey()  # A damaged or newer journal is refused before the data is read.
    plan = workflow.plan(load_spec(manifest["spec"]), manifest)
    check_same_sweep(manifest, manifest_of(plan), folder.shown)
    plan.resume(journal)
    context = Context(device=_device_of(run))
    with (
        full_precision(context.device),
        closing(plan.prepare(store, context, Executor())) as evaluator,
    ):
        return evaluator.model_files(run)


def _written_already(
    location: str, folder: Folder, summary: dict[str, Any] | None, run: Record
) -> Files | None:
    """Return the files in the sweep's `model/`, if they are this trial's and are unchanged."""
    listed, whole = Journal(folder).outputs() or {}, Folder.at(location)
    winner = (summary or {}).get("winner")
    if not winner or winner["trial_id"] != run.job.trial_id:
        return None
    files = {
        name: whole.read(f"{MODEL}/{name}") or b"" for name in (WEIGHTS_FILE, DESCRIPTION_FILE)
    }
    are_whole = all(
        hashlib.sha256(c).hexdigest() == listed.get(f"{MODEL}/{n}") for n, c in files.items()
    )
    return files if are_whole else None


def trial_model(location: str, trial: str, workflow: Workflow) -> tuple[Files, Provenance]:
    """Return a trial's model in cct's format. `trial` is an id, `winner` or a baseline's name."""
    manifest = Journal(Folder.at(location)).require_manifest()
    with local_copy(location, JOURNAL, SUMMARY) as path, opened_store(store_of(location)) as store:
        folder = Folder(path, shown(location))
        summary = read_summary(path)
        run = _find_trial(folder, summary, trial, workflow)
        if "python:" in f"{manifest['spec'].get('source')} {run.params().get('method')}":
            announce_code(folder.shown)
        files = (
            _written_already(location, folder, summary, run)
            or workflow.stored_files(manifest, run, store)
            or _trained_again(workflow, folder, manifest, run, store)
        )
    return files, Provenance(manifest["spec"], summary, run)


def check_export(spec: dict[str, Any], to: Path, format: str) -> None:
    check_can_be_made(format, spec)
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"--to: {to} exists already. Name a new or empty folder.")


def export_trial(location: str, trial: str, to: Path, format: str, workflow: Workflow) -> Record:
    check_export(Journal(Folder.at(location)).require_manifest()["spec"], to, format)
    files, about = trial_model(location, trial, workflow)
    write_files(converted(files, format, about), to)
    return about.run
