"""From a spec to a `Dataset`: labels coded, inputs typed, rows split."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.data.cells import ColumnType
from cct.data.dataset import Codebook, Dataset, SourceRows, Split
from cct.data.gathering import Gathered, gather, input_columns
from cct.data.hashing import short_hash
from cct.data.images import check_images
from cct.data.labelling import label_rows
from cct.data.offered import with_offered_concepts
from cct.data.reading import IMAGE_KINDS, Inputs, texts, vectors
from cct.data.source_rows import set_source_rows_aside, source_labels
from cct.data.splitting import TRAIN
from cct.errors import InputError
from cct.labels import MISSING
from cct.spec.schema import PAINTED_KINDS, SPLITS, DataSpec, Spec


def load_dataset(spec: Spec) -> tuple[Dataset, Spec]:
    """The data, and the spec with all that the data settles filled in."""
    for_source, rows = set_source_rows_aside(spec, gather(spec))
    spec, left_out = with_offered_concepts(spec, rows)
    labelled = label_rows(spec, rows)
    types = _column_types(spec, rows, labelled.split == TRAIN)
    used = labelled.split != MISSING
    inputs, hashes = _inputs(rows.take(used), types)
    whole = Split(inputs, labelled.labels.take(used), hashes, rows.places[used])
    splits: dict[str, Split] = {
        name: whole.take(labelled.split[used] == part) for part, name in enumerate(SPLITS)
    }
    codebook = Codebook(
        layout=rows.layout,
        schema=labelled.schema,
        target=labelled.target,
        concepts=labelled.concepts,
        input_columns=types,
    )
    warnings = [*labelled.warnings, *left_out]
    if rows.data.kind == "text" and (empty := sum(not text.strip() for text in inputs)):
        warnings.append(
            f"{empty:,} rows have no text in '{rows.data.input}'. They are read as empty texts."
        )
    source_rows = None
    if for_source is not None:
        source_rows = SourceRows(*_inputs(for_source, types), source_labels(spec, for_source))
    return Dataset(codebook, splits, warnings, source_rows), _filled_spec(spec, rows.data, codebook)


def _column_types(spec: Spec, rows: Gathered, training: NDArray[np.bool_]) -> dict[str, ColumnType]:
    if rows.data.kind != "table":
        return {}
    types: dict[str, ColumnType] = {}
    for name in input_columns(spec, rows.data, rows.frame):
        column = rows.frame[name][training]
        if column.count():
            is_declared = name in rows.data.categorical
            types[name] = "category" if is_declared else rows.layout.dialect.type_of(column)
    if not types:
        raise InputError(
            "data: no input column is left. Shorten `data.drop`, or suppress fewer columns."
        )
    return types


def _inputs(rows: Gathered, types: dict[str, ColumnType]) -> tuple[Inputs, NDArray[np.uint64]]:
    """All rows' inputs, and a hash of each."""
    if rows.data.kind == "table":
        typed = {
            name: rows.layout.dialect.typed(rows.frame[name], kind) for name, kind in types.items()
        }
        table = pd.DataFrame(typed, copy=False)
        return table, pd.util.hash_pandas_object(table, index=False).to_numpy()
    column = rows.frame[rows.data.input]
    is_painted = rows.data.kind in PAINTED_KINDS
    if rows.data.kind in IMAGE_KINDS and not is_painted:
        return column.to_numpy(object), check_images(column)
    if rows.data.kind == "text":
        cells = texts(column).to_numpy(object)
        return cells, np.array(
            [short_hash(text.encode(errors="replace")) for text in cells], dtype=np.uint64
        )
    stacked = np.stack(column.tolist()) if is_painted else vectors(column)
    return stacked, np.array([short_hash(row.tobytes()) for row in stacked], dtype=np.uint64)


def _filled_spec(spec: Spec, data: DataSpec, codebook: Codebook) -> Spec:
    schema, concepts = codebook.schema, {}
    for concept in schema.concepts:
        given, columns = spec.concepts[concept.name], codebook.concepts[concept.name].columns
        may_be_input = data.kind == "table" and concept.role != "suppress"
        concepts[concept.name] = given.model_copy(
            update={
                "columns": list(columns),
                "bins": {name: edges for name, edges in columns.items() if edges} or None,
                "reference": str(concept.values[concept.reference]),
                "input": may_be_input and given.input is not False,
            }
        )
    positive = None if schema.positive is None else str(schema.classes[schema.positive])
    data = data.model_copy(update={"positive": positive})
    return spec.model_copy(update={"data": data, "concepts": concepts})
