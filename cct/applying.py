"""Running an exported model on a file: `cct apply` and `cct evaluate`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from cct.atomic import replacing
from cct.context import Context, best_device
from cct.data.coding import UNSEEN, code_target, read_columns, read_measurements, read_units
from cct.data.dataset import Codebook
from cct.data.images import check_images
from cct.data.layout import find_column, require_column
from cct.data.reading import IMAGE_KINDS, Inputs, image_paths, read_rows, take, texts, vectors
from cct.errors import InputError, listing
from cct.evaluation import Intervals, score_with_intervals
from cct.labels import MISSING, Labels
from cct.model import Model
from cct.optimising import in_chunks
from cct.progress import console, progress_bar
from cct.records.table import write_parquet
from cct.transfer.networks import Rows


@dataclass(frozen=True)
class NewRows:
    frame: pd.DataFrame
    inputs: Inputs


def _read(
    codebook: Codebook, path: Path, also: list[str], root: Path | None, labels: Path | None = None
) -> NewRows:
    layout = codebook.layout
    needed = list(codebook.input_columns) or [str(layout.input)]
    frame, folder = read_rows(path, layout, [*needed, *also], labels)
    found = {
        name: require_column(frame, name, f"{path} lacks a column that the model reads")
        for name in needed
    }
    if layout.kind == "table":
        # This file may follow other conventions than the training file did.
        own = replace(layout.dialect, decimal=None, day_first=None).learned_from(
            frame[list(found.values())]
        )
        dialect = replace(
            own,
            decimal=own.decimal or layout.dialect.decimal,
            day_first=layout.dialect.day_first if own.day_first is None else own.day_first,
        )
        typed = {
            name: dialect.typed(frame[found[name]], kind)
            for name, kind in codebook.input_columns.items()
        }
        inputs = pd.DataFrame(typed, copy=False)
        if len(inputs) > 1 and (empty := inputs.columns[inputs.isna().all()].tolist()):
            console.print(f"Warning: {path} has no value at all in {listing(map(repr, empty))}.")
        return NewRows(frame, inputs)
    column = frame[found[needed[0]]]
    if layout.kind in IMAGE_KINDS:
        paths = image_paths(column, root or folder)
        check_images(paths)
        return NewRows(frame, paths.to_numpy(object))
    return NewRows(
        frame, texts(column).to_numpy(object) if layout.kind == "text" else vectors(column)
    )


def _rows(model: Model, inputs: Inputs) -> Rows:
    model.to(best_device())
    with progress_bar("Running the model", len(inputs)) as advance:
        return model.rows(model.source.extract(inputs, model.needed_layers, advance))


def apply_model(
    model: Model, path: Path, to: Path, root: Path | None, *, with_features: bool
) -> int:
    """Write one row for each input row, in order, and return how many."""
    if to.is_dir() or (to.exists() and path.exists() and to.samefile(path)):
        raise InputError(
            f"--to: {to} is {'a folder' if to.is_dir() else 'the input'}. Name a new file."
        )
    if to.suffix.lower() not in (".parquet", ".pq", ".csv"):
        raise InputError(f"--to: {to} must end in .parquet or .csv.")
    is_csv = to.suffix.lower() == ".csv"
    if is_csv and with_features:
        raise InputError("--features: a CSV cell cannot hold a vector. Write to a .parquet file.")
    if is_csv and to.exists():
        raise InputError(f"--to: {to} exists, and may be your data. Remove it, or name a new file.")
    new = _read(model.codebook, path, [], root)
    concepts = model.needed_concepts(new.frame)
    rows, predictor = _rows(model, new.inputs), model.predictor
    probabilities = predictor.decide(predictor.logits(rows), concepts).softmax(1).cpu().numpy()
    columns = {"prediction": pa.array(model.classes).take(probabilities.argmax(1))}
    columns |= {
        f"probability/{label}": pa.array(probabilities[:, code])
        for code, label in enumerate(model.classes)
    }
    if path.is_dir():
        name = str(model.codebook.layout.input)
        columns[name] = pa.array(new.frame[name].tolist())
    if with_features:
        features = (
            in_chunks(lambda chunk: predictor.representation(rows[chunk]), len(rows)).cpu().numpy()
        )
        offsets = np.arange(len(features) + 1) * features.shape[1]
        columns["features"] = pa.LargeListArray.from_arrays(offsets, features.ravel())
        if features.size < 2**31:
            columns["features"] = columns["features"].cast(pa.list_(pa.float32()))
    if is_csv:
        with replacing(to) as scratch:
            pa.table(columns).to_pandas().to_csv(scratch, index=False, compression=None)
    else:
        write_parquet(pa.table(columns), to)
    return len(rows)


def _labels(codebook: Codebook, frame: pd.DataFrame, path: Path) -> Labels:
    layout = codebook.layout
    wanted = [
        layout.target,
        *(name for coding in codebook.concepts.values() for name in coding.columns),
    ]
    require_column(frame, layout.target, f"{path} lacks the target")
    frame = frame.rename(columns={find_column(frame.columns, name): name for name in wanted})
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
            console.print(f"Warning: {rows.sum():,} rows have {fate}.")
    concepts, measurements = {}, {}
    continuous = {concept.name for concept in codebook.schema.concepts if concept.continuous}
    for name, coding in codebook.concepts.items():
        if (codes := codebook.read_concept(name, frame)) is not None:
            concepts[name] = codes.clip(min=MISSING)
            if unseen := (codes == UNSEEN).sum():
                known = next(c.values for c in codebook.schema.concepts if c.name == name)
                console.print(
                    f"Warning: {unseen:,} rows have a value of '{name}' that training did "
                    f"not, and are left out of its metrics. Its values are {listing(known)}."
                )
            if name in continuous:
                measurements[name] = read_measurements(frame, coding.columns, layout.dialect)
        else:
            console.print(
                f"Warning: {path} has no labels for '{name}', so its metrics are left out."
            )
            concepts[name] = np.full(len(frame), MISSING)
    return Labels(
        target,
        concepts,
        read_units(frame, layout.group and find_column(frame.columns, layout.group)),
        measurements,
    )


def evaluate_model(
    model: Model, path: Path, root: Path | None, labels_file: Path | None
) -> tuple[int, Intervals]:
    """The number of rows scored, and every metric that their labels allow."""
    codebook = model.codebook
    new = _read(codebook, path, [codebook.layout.target], root, labels_file)
    model.needed_concepts(new.frame)
    labels = _labels(codebook, new.frame, path)
    scored = np.flatnonzero(labels.target != MISSING)
    rows = _rows(model, take(new.inputs, scored))
    context = Context(device=best_device())
    return len(scored), score_with_intervals(
        model.predictor, rows, labels.take(scored), codebook.schema, context
    )
