"""Turning any recorded trial into a model folder."""

import hashlib
from pathlib import Path
from typing import Any

import torch

from cct.core.console import console, warn
from cct.core.errors import InputError, not_one_of
from cct.editing.methods import edited_weights
from cct.editing.workspace import Workspace
from cct.heads.predictor import Predictor
from cct.model.edited import edited_files
from cct.model.exported import Model
from cct.model.files import DESCRIPTION_FILE, WEIGHTS_FILE, Files, model_files, write_files
from cct.model.formats import check_can_be_made, converted
from cct.model.formats.readme import Provenance
from cct.model.load import announce_code
from cct.model.tensor_module import layers_read_by
from cct.nn.context import Context, threads
from cct.nn.devices import best_device, full_precision
from cct.pipeline.stages import Trial, assemble, train_model
from cct.planning.in_place import inputs as in_place
from cct.planning.in_place.problem import plan_in_place
from cct.planning.inputs import describe_sweep, store_inputs
from cct.planning.problem import plan_problem
from cct.planning.resume import with_source_as_started
from cct.planning.survey_result import Survey, surveyed
from cct.records.folder import JOURNAL, MODEL, SUMMARY, Folder
from cct.records.journal import Journal, store_of
from cct.records.manifest import check_same_sweep, library_versions
from cct.records.record import Record
from cct.records.results import read_summary
from cct.sources.cutting import cut_after
from cct.sources.source import Source
from cct.spec.loader import load_spec
from cct.storage.remote import local_copy, shown
from cct.storage.storable import pack, unpack
from cct.storage.store import Key, Store, opened_store


def trial_files(
    source: Source, predictor: Predictor, run: Record, codebook: dict[str, Any]
) -> dict[str, bytes]:
    """The files of a trial's exported model, by name."""
    recipe = run.final_recipe
    source = cut_after(source, layers_read_by(predictor, recipe.source_layer))
    about = {
        "trial_id": run.job.trial_id,
        "params": run.params(recipe),
        "suppress": run.suppress,
        "versions": library_versions(),
    }
    return model_files(pack(Model(source, predictor, recipe.source_layer, codebook)), about)


def _find_trial(folder: Folder, trial: str) -> Record:
    records = {record.job.trial_id: record for record in Journal(folder).records()}
    named = {}
    if summary := read_summary(folder.path):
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
    """The kind that the trial ran on. Another sums in another order, and trains another model."""
    device = torch.device("cpu") if run.device == "cpu" else best_device()
    if run.device not in (None, device.type):
        warn(
            f"{run.job.trial_id} ran on a GPU, and there is none here. Trained again on the CPU, "
            "it will not score exactly as recorded."
        )
    return device


def _with_new_head(
    location: str, folder: Folder, manifest: dict[str, Any], run: Record, store: Store
) -> Files:
    found = Survey(**Journal(folder).require_survey())
    try:
        source = store.get(Key("source", manifest["source"]))
        parts = {stage: store.get(Key(stage, digest)) for stage, digest in run.stages.items()}
        predictor = assemble(run.final_recipe, parts)
    except LookupError:
        if files := _written_already(location, folder, run):
            return files
        console.print(
            "The stage store does not have this model, so it is trained again from the data."
        )
        problem, key = with_source_as_started(plan_problem(load_spec(manifest["spec"])), manifest)
        context = Context(device=_device_of(run))
        check_same_sweep(manifest, describe_sweep(problem, key), folder.shown)
        task = store_inputs(surveyed(problem, found), key, store, context).task.on_sample(
            run.job.on_sample
        )
        with threads(problem.spec.resources.cpu), full_precision(context.device):
            predictor = train_model(
                Trial(task, run.final_recipe, run.job.replicate, store, context).final()
            )
        source = store.get(key)
    return trial_files(unpack(source, Source), predictor, run, manifest["codebook"])


def _edited_in_place(folder: Folder, manifest: dict[str, Any], run: Record, store: Store) -> Files:
    problem, context = plan_in_place(load_spec(manifest["spec"])), Context(device=_device_of(run))
    source = in_place.network_key(problem)
    check_same_sweep(manifest, in_place.describe_sweep(problem, source), folder.shown)
    task = in_place.store_inputs(problem, source, store, context.device).task
    space = Workspace(task, store, context.device)
    weights, _ = edited_weights(space, run.job.recipe, context)
    return edited_files(space.network, weights, run, problem)


def _written_already(location: str, folder: Folder, run: Record) -> Files | None:
    """The sweep's own `model/`, if that is this trial and is as cct wrote it."""
    listed, whole = Journal(folder).outputs() or {}, Folder.at(location)
    winner = (read_summary(folder.path) or {}).get("winner")
    if not winner or winner["trial_id"] != run.job.trial_id:
        return None
    files = {
        name: whole.read(f"{MODEL}/{name}") or b"" for name in (WEIGHTS_FILE, DESCRIPTION_FILE)
    }
    are_whole = all(
        hashlib.sha256(c).hexdigest() == listed.get(f"{MODEL}/{n}") for n, c in files.items()
    )
    return files if are_whole else None


def trial_model(location: str, trial: str) -> tuple[Files, Provenance]:
    """`trial` is a trial's id, `winner`, or a baseline's name."""
    manifest = Journal(Folder.at(location)).require_manifest()
    with local_copy(location, JOURNAL, SUMMARY) as path, opened_store(store_of(location)) as store:
        folder = Folder(path, shown(location))
        run, summary = _find_trial(folder, trial), read_summary(path)
        if "python:" in f"{manifest['spec'].get('source')} {run.params()['method']}":
            announce_code(folder.shown)
        if manifest.get("in_place"):
            files = _written_already(location, folder, run) or _edited_in_place(
                folder, manifest, run, store
            )
        else:
            files = _with_new_head(location, folder, manifest, run, store)
    return files, Provenance(manifest["spec"], summary, run)


def check_export(spec: dict[str, Any], to: Path, format: str) -> None:
    check_can_be_made(format, spec)
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"--to: {to} exists already. Name a new or empty folder.")


def export_trial(location: str, trial: str, to: Path, format: str = "cct") -> Record:
    check_export(Journal(Folder.at(location)).require_manifest()["spec"], to, format)
    files, about = trial_model(location, trial)
    write_files(converted(files, format, about), to)
    return about.run
