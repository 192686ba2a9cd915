"""Turning any recorded trial into a model folder."""

from pathlib import Path
from typing import Any

from cct.config import INPUT_LAYER
from cct.context import Context, best_device, threads
from cct.errors import InputError, not_one_of
from cct.model import Model, save_model
from cct.planning.problem import plan_problem
from cct.planning.staging import describe_sweep, source_key, stage_inputs
from cct.planning.surveying import Survey, surveyed
from cct.progress import console
from cct.records.folder import JOURNAL, SUMMARY, Folder
from cct.records.journal import Journal, read_versioned, store_of
from cct.records.manifest import check_same_sweep, library_versions
from cct.records.record import Record
from cct.remote import local_copy, shown
from cct.results import SUMMARY_FORMAT
from cct.saving.storable import unpack
from cct.sources.source import Source
from cct.spec.loading import load_spec
from cct.stages.models import Stages, stored_predictor
from cct.store import Key, MissingStageError, Store
from cct.transfer.networks import Predictor


def write_model(
    source: Source, predictor: Predictor, run: Record, codebook: dict[str, Any], to: Path
) -> None:
    config = run.final_config
    if config.layer in (None, INPUT_LAYER):
        source = Source(source.view, None, source.batch_size)
    about = {
        "trial_id": run.job.trial_id,
        "params": run.params(config),
        "suppress": run.suppress,
        "versions": library_versions(),
    }
    save_model(Model(source, predictor, config.layer, codebook), to, about)


def _find_trial(folder: Folder, trial: str) -> Record:
    records = {record.job.trial_id: record for record in Journal(folder).records()}
    named = {}
    if (folder.path / SUMMARY).exists():
        summary = read_versioned(folder.path / SUMMARY, SUMMARY_FORMAT)
        models = {"winner": summary["winner"], **summary["baselines"]}
        named = {name: model["trial_id"] for name, model in models.items() if model}
    record = records.get(named.get(trial, trial))
    if record is None:
        raise not_one_of("--trial", "trial", trial, [*named, *records])
    if record.status != "ok":
        raise InputError(
            f"--trial: {trial} has the status {record.status}, so it has no model. Name one that "
            "is ok."
        )
    return record


def export_trial(location: str, trial: str, to: Path) -> Record:
    """`trial` is a trial's id, `winner`, or a baseline's name."""
    if to.exists() and (not to.is_dir() or any(to.iterdir())):
        raise InputError(f"--to: {to} exists already. Name a new or empty folder.")
    with local_copy(location, JOURNAL, SUMMARY) as path:
        folder = Folder(path, shown(location))
        manifest = Journal(folder).require_manifest()
        run, found = _find_trial(folder, trial), Survey(**Journal(folder).survey())
    store = Store(store_of(location))
    try:
        source = store.get(Key("source", manifest["source"]))
        predictor = stored_predictor(store, run.stages, run.final_config)
    except MissingStageError:
        console.print(
            "The stage store no longer has this model, so it is trained again from the data."
        )
        problem = plan_problem(load_spec(manifest["spec"]))
        key, context = source_key(problem), Context(device=best_device())
        check_same_sweep(manifest, describe_sweep(problem, key), folder.shown)
        task = stage_inputs(surveyed(problem, found), key, store, context).task
        with threads(problem.spec.resources.cpu):
            predictor = Stages(task, run.final_config, run.job.replicate, store, context).predictor
        source = store.get(key)
    write_model(unpack(source, Source), predictor, run, manifest["codebook"], to.absolute())
    return run
