"""Runs an exported model on a file and writes its predictions, for `cct apply`."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from cct.core.console import progress_bar, warn
from cct.core.errors import InputError
from cct.core.spreadsheets import csv_bytes, is_formula
from cct.data.kinds import kind_of
from cct.data.layout import Layout
from cct.data.modalities.image_folders import is_image_folder
from cct.data.modalities.modality import Inputs, take
from cct.heads.predictor import Rows
from cct.model.edited import EditedModel
from cct.model.exported import Model
from cct.model.load import AnyModel
from cct.model.new_rows import NewRows, read_new_rows
from cct.model.tensor_module import from_origin
from cct.nn.devices import device_named, full_precision
from cct.nn.optimisers import in_chunks
from cct.outputs import OUTPUTS
from cct.records.migrations import is_first_release_predictions
from cct.storage.atomic import replacing

PREDICTIONS_FORMAT = 1
ROWS_AT_ONCE = 32
"""The batch size for a model with edited weights. It equals the default for texts and images."""
ROWS_IN_A_GROUP = 8192
"""This many rows are predicted and written at a time, which bounds the memory for features."""

Columns = dict[str, Any]
Advance = Callable[[int], None]


def model_rows(model: Model, inputs: Inputs, advance: Advance) -> Rows:
    return model.rows(model.source.extract(inputs, model.needed_layers, advance))


def _is_earlier_output(path: Path, input_column: str | None) -> bool:
    """Tells whether `cct apply` wrote this Parquet file and nobody has added a column since."""
    try:
        with path.open("rb") as file:
            schema = pq.ParquetFile(file).schema_arrow
    except (pa.ArrowException, OSError):
        return False
    is_marked = schema.metadata == _mark(schema.names)
    return is_marked or is_first_release_predictions(schema, input_column)


def _mark(columns: list[str]) -> dict[bytes, bytes]:
    return {
        b"cct_format": b"%d" % PREDICTIONS_FORMAT,
        b"cct_predictions": json.dumps(columns).encode(),
    }


def _check_output(to: Path, path: Path, layout: Layout, *, with_features: bool) -> None:
    if to.is_dir() or (to.exists() and path.exists() and to.samefile(path)):
        raise InputError(
            f"--to: {to} is {'a folder' if to.is_dir() else 'the input'}. Name a new file."
        )
    if to.suffix.lower() not in (".parquet", ".pq", ".csv"):
        raise InputError(f"--to: {to} must end in .parquet or .csv.")
    is_csv = to.suffix.lower() == ".csv"
    if is_csv and with_features:
        raise InputError(
            "--to: an embedder, a model without a target and --features all give vectors. A CSV "
            "cell cannot hold a vector. Write to a .parquet file."
        )
    if to.exists() and (is_csv or not _is_earlier_output(to, layout.input)):
        raise InputError(f"--to: {to} exists, and may be your data. Remove it, or name a new file.")


def _from_new_head(
    model: Model, new: NewRows, advance: Advance, *, with_features: bool
) -> tuple[Columns, Columns]:
    """Returns the prediction columns and, if asked for, the column of edited features."""
    concepts = model.needed_concepts(new.frame)
    rows, predictor = model_rows(model, new.inputs, advance), model.predictor
    outputs = predictor.decide(predictor.logits(rows), concepts).cpu()
    schema = model.codebook.schema
    columns = model.target.columns(from_origin(outputs, schema.origin), schema)
    if not with_features:
        return columns, {}
    features = (
        in_chunks(lambda chunk: predictor.representation(rows[chunk]), len(rows)).cpu().numpy()
    )
    offsets = np.arange(len(features) + 1) * features.shape[1]
    return columns, {"features": pa.ListArray.from_arrays(offsets, features.ravel())}


@torch.no_grad()
def _from_own_head(model: EditedModel, inputs: Inputs, advance: Advance) -> Columns:
    network, parts = model.network, []
    for start in range(0, len(inputs), ROWS_AT_ONCE):
        outputs = model(inputs[start : start + ROWS_AT_ONCE]).cpu()
        parts.append(pa.table(network.output.columns(outputs, network.output_name)))
        advance(len(outputs))
    table = pa.concat_tables(parts)
    return dict(zip(table.column_names, table.columns, strict=True))


def _tables(
    model: AnyModel, whole: NewRows, path: Path, advance: Advance, *, with_features: bool
) -> Iterator[pa.Table]:
    names_files = kind_of(model.layout.kind).modality.has_pictures and is_image_folder(path)
    for start in range(0, len(whole.inputs), ROWS_IN_A_GROUP):
        rows = slice(start, start + ROWS_IN_A_GROUP)
        new = NewRows(whole.frame.iloc[rows], take(whole.inputs, rows))
        if isinstance(model, Model):
            columns, features = _from_new_head(model, new, advance, with_features=with_features)
        else:
            columns, features = _from_own_head(model, new.inputs, advance), {}
        if names_files:
            columns[str(model.layout.input)] = pa.array(new.frame[model.layout.input].tolist())
        yield pa.table(columns | features, metadata=_mark([*columns, *features]))


def _write(tables: Iterator[pa.Table], to: Path) -> None:
    first, has_formulas = next(tables), False
    with replacing(to.resolve()) as scratch, scratch.open("wb") as file:
        if to.suffix.lower() != ".csv":
            with pq.ParquetWriter(file, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
            return
        for table in chain([first], tables):
            frame = table.to_pandas()
            has_formulas |= frame.select_dtypes(exclude="number").map(is_formula).any(axis=None)
            file.write(csv_bytes(frame, with_header=table is first))
    if has_formulas:
        warn(
            "Cells that a spreadsheet would run as formulas are written with an apostrophe in "
            "front. A .parquet file has them as they are."
        )


def apply_model(
    model: AnyModel,
    path: Path,
    to: Path,
    root: Path | None,
    *,
    with_features: bool,
    device: str = "auto",
) -> int:
    """Writes one prediction for each input row, in order, and returns the number of rows."""
    if isinstance(model, Model):
        with_features |= not model.target.has_head
    elif with_features:
        raise InputError(
            "--features: a model that was edited in place has no one layer. Remove it."
        )
    else:
        with_features = model.network.output is OUTPUTS["embedding"]
    _check_output(to, path, model.layout, with_features=with_features)
    chosen = device_named(device)
    model.to(chosen)
    new = read_new_rows(model, path, root, with_target=False)
    with progress_bar("Running the model", len(new.inputs)) as advance, full_precision(chosen):
        _write(_tables(model, new, path, advance, with_features=with_features), to)
    return len(new.inputs)
