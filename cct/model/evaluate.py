"""Scores an exported model on new labelled rows, for `cct evaluate`."""

from pathlib import Path

import numpy as np
import pandas as pd

from cct.core.console import progress_bar, warn
from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, TARGET, WEIGHT, Codes, Labels
from cct.data.codes import UNSEEN, code_target, read_columns, read_measurements, read_units
from cct.data.dataset import Codebook
from cct.data.layout import find_column, require_column
from cct.data.modalities.modality import take
from cct.data.tables.sheets import check_calculated
from cct.data.weights import read_weights
from cct.heads.predictor import Rows
from cct.metrics.assessment import Assessment, Intervals
from cct.metrics.predictions import Predictions
from cct.metrics.probes.suite import FINAL_PROBES, score_leakage
from cct.model.apply import model_rows
from cct.model.exported import Model
from cct.model.new_rows import read_new_rows
from cct.nn.context import Context
from cct.nn.devices import device_named, full_precision
from cct.targets import target_of


def _target(codebook: Codebook, frame: pd.DataFrame, path: object) -> Codes:
    layout = codebook.layout
    if not layout.target:
        return np.zeros(len(frame), np.int64)
    require_column(frame, layout.target, f"{path} lacks the target")
    target = code_target(
        read_columns(frame, codebook.target.columns, layout.dialect), codebook.target
    )
    unknown = target == len(codebook.target.keys)
    if not (~unknown & (target != MISSING)).any():
        raise InputError(
            f"{path}: no row has one of the model's classes in '{layout.target}': "
            f"{listing(codebook.schema.classes)}."
        )
    for rows, fate in (
        (unknown, "a class that the model does not know, and count as errors"),
        (target == MISSING, "no target value, and are left out"),
    ):
        if rows.any():
            warn(f"{rows.sum():,} rows have {fate}.")
    return target


def read_labels(codebook: Codebook, frame: pd.DataFrame, path: object) -> Labels:
    layout = codebook.layout
    wanted = [
        n for coding in (codebook.target, *codebook.concepts.values()) for n in coding.columns
    ]
    frame = frame.rename(columns={find_column(frame.columns, name): name for name in wanted})
    check_calculated(frame, [name for name in wanted if name in frame])
    target, concepts, measurements = _target(codebook, frame, path), {}, {}
    if target_of(codebook.schema).is_numeric:
        numbers = layout.dialect.numbers(frame[layout.target]) - codebook.schema.origin
        measurements[TARGET] = numbers.astype(np.float32)[:, None]
    if layout.weight and (column := find_column(frame.columns, layout.weight)) is not None:
        measurements[WEIGHT] = read_weights(frame[column], layout.dialect)
        target = np.where(measurements[WEIGHT][:, 0] > 0, target, MISSING)
    elif layout.weight:
        warn(f"{path} has no weights in '{layout.weight}', so its rows count equally.")
    for name, coding in codebook.concepts.items():
        codes = codebook.read_concept(name, frame)
        if codes is not None:
            concepts[name] = codes.clip(min=MISSING)
            if unseen := (codes == UNSEEN).sum():
                known = codebook.schema.concept(name).values
                warn(
                    f"{unseen:,} rows have a value of '{name}' that training did "
                    f"not, and are left out of its metrics. Its values are {listing(known)}."
                )
            if unlabelled := (codes[target != MISSING] == MISSING).sum():
                warn(
                    f"{unlabelled:,} of {(target != MISSING).sum():,} rows have no label for "
                    f"'{name}'. Its gaps and leakage rest on the other rows."
                )
            if codebook.schema.concept(name).continuous:
                measurements[name] = read_measurements(frame, coding.columns, layout)
        else:
            warn(f"{path} has no labels for '{name}', so its metrics are left out.")
            concepts[name] = np.full(len(frame), MISSING)
    return Labels(
        target,
        concepts,
        read_units(frame, layout.group and find_column(frame.columns, layout.group)),
        measurements,
    )


def evaluate_model(
    model: Model, path: Path, root: Path | None, labels_file: Path | None, device: str = "auto"
) -> tuple[int, Intervals]:
    """Returns the number of rows scored, and every metric that their labels allow."""
    codebook = model.codebook
    context = Context(device=device_named(device)).for_stage("audit", 0)
    new = read_new_rows(model, path, root, labels_file, with_target=True)
    model.needed_concepts(new.frame)
    labels = read_labels(codebook, new.frame, path)
    scored = np.flatnonzero(labels.target != MISSING)
    with progress_bar("Running the model", len(scored)) as advance:
        rows = model_rows(model.to(context.device), take(new.inputs, scored), advance)
    predictions = predictions_on(model, rows, labels.take(scored), context, with_probes=True)
    return len(scored), Assessment(predictions).intervals()


def predictions_on(
    model: Model, rows: Rows, labels: Labels, context: Context, *, with_probes: bool
) -> Predictions:
    schema, predictor, probed = model.codebook.schema, model.predictor, {}
    if with_probes:
        probed = score_leakage(
            lambda at: predictor.head_input(rows[at]),
            labels,
            schema,
            FINAL_PROBES,
            context,
            rows.features,
        )
    with full_precision(context.device):
        outputs = predictor.decide(predictor.logits(rows), labels.concepts)
    predicted, probabilities = model.target.decide(outputs), model.target.probabilities(outputs)
    return Predictions(
        predicted, probed, labels, schema, FINAL_PROBES.resamples, probabilities=probabilities
    )
