"""Scores a model with edited weights on new rows, for `cct evaluate`."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cct.core.console import progress_bar, warn
from cct.core.errors import InputError, listing
from cct.core.labels import MISSING
from cct.data.codes import joined_units, read_units
from cct.data.kinds import kind_of
from cct.data.layout import find_column
from cct.data.modalities.text import TextEncoder
from cct.data.ordinary import OrdinarySplit, class_labels
from cct.metrics.accumulator import ScoreAccumulator
from cct.metrics.assessment import Assessment, Intervals
from cct.metrics.comparison import ComparisonSchema
from cct.model.edited import EditedModel
from cct.model.new_rows import read_new_rows
from cct.nn.devices import device_named, full_precision
from cct.records.folder import Folder
from cct.records.journal import Journal
from cct.records.manifest import check_same_sweep
from cct.run.workflow import manifest_of
from cct.spec.loader import PYTHON_PREFIX, load_spec
from cct.spec.schema import RULES
from cct.workflows.in_place.evaluator import TEST_RESAMPLES
from cct.workflows.in_place.planning.concepts import Concepts
from cct.workflows.in_place.planning.inputs import run_original
from cct.workflows.in_place.planning.problem import EditProblem
from cct.workflows.in_place.planning.settings import BATCH_SIZE
from cct.workflows.in_place.planning.variant_builder import VariantBuilder
from cct.workflows.in_place.workflow import InPlace

WITHOUT_THE_ORIGINAL = ("accuracy", "perplexity")
"""The metrics that need no original model to compare with."""


def _new_split(
    model: EditedModel, path: Path, root: Path | None, labels: Path | None
) -> OrdinarySplit:
    new, layout, network = (
        read_new_rows(model, path, root, labels, with_target=True),
        model.layout,
        model.network,
    )
    layout = replace(layout, target=find_column(new.frame.columns, layout.target) or "")
    hashes = kind_of(layout.kind).modality.hashes(new.inputs, new.frame, layout)
    groups = read_units(new.frame, layout.group and find_column(new.frame.columns, layout.group))
    units = joined_units([np.unique(hashes, return_inverse=True)[1], groups])
    codes = class_labels(new.frame, layout, network.classes, network.class_names())
    return OrdinarySplit(new.inputs, hashes, units, codes, {}, {})


def _problem_of(sweep: str, model: EditedModel, *, allow_code: bool) -> EditProblem:
    """Open the sweep's original model and concepts, and check that they are what it used."""
    folder = Folder.at(sweep)
    manifest = Journal(folder).require_manifest()
    if not manifest.get("in_place"):
        raise InputError(f"--sweep: {folder.shown} trained a new head. Name this model's sweep.")
    if not allow_code and PYTHON_PREFIX in json.dumps(manifest["spec"]):
        raise InputError(f"--sweep: {folder.shown} runs Python code. Leave out --no-code.")
    plan = InPlace().plan(load_spec(manifest["spec"]), manifest)
    check_same_sweep(manifest, manifest_of(plan), folder.shown)
    if plan.problem.network.identity() != model.network.identity():
        raise InputError(f"--sweep: {folder.shown} edited another model. Name this model's sweep.")
    return plan.problem


def _made_from_inputs(concepts: Concepts) -> Concepts:
    """Keep the concepts whose variants cct makes, since new rows need not have other columns."""
    made = {*concepts.copies, *(name for each in concepts.word_lists for name in each.values)}
    if left_out := [name for name in concepts.described if name not in made]:
        warn(f"Concepts that columns define are not scored on new rows: {listing(left_out)}.")
    return replace(concepts, described={n: c for n, c in concepts.described.items() if n in made})


def _typical_outputs(problem: EditProblem) -> Tensor:
    network, inputs = problem.network, problem.rows.splits["train"].inputs
    batches = (inputs[start : start + BATCH_SIZE] for start in range(0, len(inputs), BATCH_SIZE))
    outputs = [network.answer([problem.read(row) for row in batch]) for batch in batches]
    return network.output.comparable(torch.cat(outputs))


@torch.no_grad()
def evaluate_edited(
    model: EditedModel,
    path: Path,
    *,
    root: Path | None,
    labels: Path | None,
    sweep: str | None,
    allow_code: bool,
    device: str,
) -> tuple[int, Intervals]:
    """Return the number of rows and the metrics.

    With its sweep, the model is compared with the original, on the words that were held out.
    """
    split, chosen = _new_split(model, path, root, labels), device_named(device)
    edited = model.network.to(chosen)
    label_metric = edited.output.label_metric(has_labels=bool((split.labels != MISSING).any()))
    original, output, concepts, rules = edited, edited.output, Concepts(), RULES
    if sweep is not None:
        problem = _problem_of(sweep, model, allow_code=allow_code)
        original, rules = problem.network.to(chosen), problem.spec.data.rules
        output = output.calibrated(partial(_typical_outputs, problem))
        concepts = _made_from_inputs(problem.concepts)
    elif label_metric is None:
        raise InputError(
            "Without labels, an edited model can only be compared with its original. Name the "
            "folder of its sweep in --sweep."
        )
    drafts = VariantBuilder(
        part="test",
        split=split,
        concepts=concepts,
        read=lambda row: model.items(row[None] if isinstance(row, np.ndarray) else [row])[0],
        per_token=edited.per_token,
        is_text=isinstance(model.encoder, TextEncoder),
        vocabulary=(),
        size=BATCH_SIZE,
        seed=0,
        rules=rules,
    ).drafts()
    schema = ComparisonSchema(concepts.described, label_metric, output.further_metrics)
    scores = ScoreAccumulator(schema, output)
    with progress_bar("Running the model", len(drafts)) as advance, full_precision(chosen):
        for number, draft in enumerate(drafts):
            batch = run_original(original, draft, number, {})
            outputs = edited(batch.inputs, batch.positions) if sweep else batch.reference.float()
            scores.add(batch, outputs)
            advance(1)
    metrics = Assessment(scores.comparison(TEST_RESAMPLES)).intervals()
    return len(split), {n: m for n, m in metrics.items() if sweep or n in WITHOUT_THE_ORIGINAL}
