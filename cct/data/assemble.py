"""Builds a `Dataset` from a spec: reads the files, encodes the labels and splits the rows."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.core.errors import InputError, listing
from cct.core.labels import MISSING, Codes
from cct.data.ambiguous_codes import check_codes_stay_apart
from cct.data.auto_concepts import expand_auto_concepts
from cct.data.codes import read_units
from cct.data.dataset import Codebook, Dataset, SourceRows, Split
from cct.data.gather import RawRows, gather, input_columns, named_columns
from cct.data.identifiers import holds_identifiers
from cct.data.kinds import kind_of
from cct.data.label_rows import label_rows
from cct.data.layout import Layout
from cct.data.modalities.modality import Inputs
from cct.data.source_rows import set_source_rows_aside, source_labels
from cct.data.splits import TEST, TRAIN, VALIDATION
from cct.data.tables.dialect import ColumnType, place
from cct.data.variants.paired_rows import with_variants
from cct.spec.schema import SPLITS, ConceptSpec, DataSpec, Spec
from cct.targets import target_of

MOST_COPIES, MOST_COPIED_SHARE = 10, 0.01
"""Duplicate inputs are kept in one split, unless their count and share exceed these limits.

So frequent an input is a stock phrase, and will recur in new rows too. Keeping all its rows in one
split would also upset the splits' sizes and classes.
"""


def load_dataset(spec: Spec) -> Dataset:
    varied = {name: concept for name, concept in spec.concepts.items() if concept.has_variants}
    columns = {name: str(concept.pairs) for name, concept in varied.items() if concept.pairs}
    # Rows linked by an id in a `pairs` column must share a split, and the id is no model input.
    data = spec.data
    if varied and data.weight:
        raise InputError(
            f"data.weight: the variants of '{next(iter(varied))}' cannot be weighted. Remove the "
            "weights, or define the concept by a column."
        )
    if columns:
        drop = list(dict.fromkeys([*data.drop, *columns.values()]))
        data = data.model_copy(
            update={"group": data.group or next(iter(columns.values())), "drop": drop}
        )
    labelled = {name: concept for name, concept in spec.concepts.items() if name not in varied}
    dataset, pair_ids = _with_label_columns(
        spec.model_copy(update={"data": data, "concepts": labelled}), columns
    )
    # Concepts that add rows come last, as added rows have no value in another's `pairs` column.
    for name in sorted(varied, key=lambda each: each not in columns):
        dataset = with_variants(dataset, name, varied[name], pair_ids.get(name, {}), data.seed)
    return dataset


def _with_label_columns(
    spec: Spec, pair_columns: dict[str, str]
) -> tuple[Dataset, dict[str, dict[str, Codes]]]:
    """Builds the data set with only the concepts that label columns define.

    `pair_columns` maps each other concept to a column whose ids link variants of one input. Those
    ids are returned too, by concept and split.
    """
    read_rows = gather(spec)
    rows, unlabelled = _without_unlabelled_splits(read_rows)
    for_source, rows = set_source_rows_aside(spec, rows)
    layout, modality = rows.layout, kind_of(spec.data.kind).modality
    concepts, left_out = expand_auto_concepts(spec, rows)
    pairs = {concept: read_units(rows.frame, column) for concept, column in pair_columns.items()}
    labelled = label_rows(spec.data, concepts, rows, list(pairs.values()))
    types = {}
    if modality.reads_every_column:
        columns = input_columns(spec, rows, concepts)
        types = _column_types(rows.frame[columns][labelled.split == TRAIN], spec.data, layout)

    def read(frame: pd.DataFrame) -> tuple[Inputs, NDArray[np.uint64]]:
        inputs = modality.inputs(frame, layout, types)
        return inputs, modality.hashes(inputs, frame, layout)

    used = labelled.split != MISSING
    inputs, hashes = read(rows.take(used).frame)
    # Table rows are often equal by chance, so only texts, images and vectors count as duplicates.
    copies = None if modality.reads_every_column else _copies(rows, labelled.split, hashes)
    if copies is not None:
        labelled = label_rows(spec.data, concepts, rows, [*pairs.values(), copies])
        if not np.array_equal(used, labelled.split != MISSING):
            used = labelled.split != MISSING
            inputs, hashes = read(rows.take(used).frame)
    whole = Split(inputs, labelled.labels.take(used), hashes, rows.places[used])
    codebook = Codebook(
        layout=layout,
        schema=labelled.schema,
        target=labelled.target,
        concepts=labelled.concepts,
        input_columns=types,
    )
    pair_ids = {
        concept: {str(name): codes[labelled.split == part] for part, name in enumerate(SPLITS)}
        for concept, codes in pairs.items()
    }
    dataset = Dataset(
        codebook,
        {name: whole.take(labelled.split[used] == part) for part, name in enumerate(SPLITS)},
        [
            *rows.warnings,
            *unlabelled,
            *labelled.warnings,
            *left_out,
            *modality.warnings(inputs, layout),
        ],
        _account(spec, read_rows, codebook),
        _settled(rows.data, concepts, codebook),
        SourceRows(*read(for_source.frame), source_labels(spec, for_source))
        if for_source
        else None,
        tuple(name for part, name in enumerate(SPLITS) if not (rows.given_split == part).any()),
    )
    return dataset, pair_ids


def _copies(rows: RawRows, split: Codes, hashes: NDArray[np.uint64]) -> Codes | None:
    """Gives duplicate inputs one id, so that they can be kept in one split.

    Returns None if no duplicate leaks into validation or test. `hashes` covers only the rows that
    are in a split.
    """
    used = np.flatnonzero(split != MISSING)
    _, content, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    is_rare = counts[content] <= max(MOST_COPIES, MOST_COPIED_SHARE * len(used))
    may_be_copy = is_rare & (rows.given_split[used] == TRAIN)
    carved, content = used[may_be_copy], content[may_be_copy]
    leaks = any(
        np.isin(content[split[carved] == part], content[split[carved] != part]).any()
        for part in (VALIDATION, TEST)
    )
    if rows.data.rules == 1 or not leaks:
        return None
    codes = np.arange(len(split)) + len(counts)
    codes[carved] = content
    return codes


def _without_unlabelled_splits(rows: RawRows) -> tuple[RawRows, list[str]]:
    """Drops a validation or test split without labels, so that training rows will replace it."""
    kept, warnings = rows.given_split != MISSING, []
    for part in (VALIDATION, TEST):
        in_part = rows.given_split == part
        if not (in_part.any() and rows.layout.target):
            continue
        if not rows.layout.dialect.categories(rows.frame[rows.layout.target][in_part])[1]:
            kept &= ~in_part
            warnings.append(
                f"None of the {in_part.sum():,} {SPLITS[part]} rows has a target value, so they "
                f"are left out, and that split is carved from train. The first is "
                f"{place(rows.frame[rows.layout.target], int(in_part.argmax()))}."
            )
    if not (rows.given_split == TRAIN).any():
        raise InputError(
            f"No row is in the train split. Correct the column '{rows.data.split}' or "
            "`data.split_values`, or set `data.split: false`."
        )
    return rows.take(kept), warnings


def _account(spec: Spec, rows: RawRows, codebook: Codebook) -> list[str]:
    """Describes in a few sentences which files and columns were read."""
    counts, schema = Counter(rows.places.get_level_values(0)), codebook.schema
    lines = [f"Read {listing(f'{count:,} rows from {file}' for file, count in counts.items())}."]
    if kind_of(spec.data.kind).presets(spec.data).get("split"):
        return lines  # The user did not choose a built-in data set's columns.
    if rows.data.split:
        lines.append(f"The column '{rows.data.split}' gives the splits.")
    if not target_of(schema).has_head:
        lines.append("There is no target, so the sweep looks for an edit that keeps the rest.")
    if schema.positive is not None:
        lines.append(f"The positive class is '{schema.classes[schema.positive]}' (data.positive).")
    used = {*rows.special_columns(), *named_columns(spec, rows.layout), *rows.data.drop}
    used.update(codebook.input_columns, *(each.columns for each in codebook.concepts.values()))
    if unused := [name for name in rows.frame if name not in used]:
        lines.append(f"These columns are not used: {listing(unused)}.")
    return lines


def _column_types(train: pd.DataFrame, data: DataSpec, layout: Layout) -> dict[str, ColumnType]:
    categorical = {*data.categorical, *(layout.class_names or ())}
    types: dict[str, ColumnType] = {
        str(name): "category" if name in categorical else layout.dialect.type_of(column)
        for name, column in train.items()
        if column.count()
    }
    for name, kind in types.items():
        if kind == "category":
            check_codes_stay_apart(train[name], layout)
        may_identify = kind == "category" and name not in categorical and data.rules > 1
        if may_identify and holds_identifiers(train[name], layout.dialect):
            types[name] = "identifier"
    if not types:
        raise InputError(
            "data: no input column is left. Shorten `data.drop`, or suppress fewer columns."
        )
    return types


def _settled(
    data: DataSpec, concepts: dict[str, ConceptSpec], codebook: Codebook
) -> dict[str, Any]:
    """Returns the spec's `data` and `concepts`, with values inferred from the data filled in."""
    schema, layout = codebook.schema, codebook.layout
    found = {
        "positive": None if schema.positive is None else str(schema.classes[schema.positive]),
        "task": schema.task,
        "target": layout.target or None,
        "group": layout.group,
        "input": layout.inputs if layout.pair else layout.input,
        **{key: getattr(layout.dialect, key) for key in ("decimal", "day_first")},
    }
    filled = {}
    for concept in schema.concepts:
        given, columns = concepts[concept.name], codebook.concepts[concept.name].columns
        may_be_input = bool(codebook.input_columns) and concept.role != "suppress"
        filled[concept.name] = dict(given) | {
            "columns": list(columns),
            "bins": {name: edges for name, edges in columns.items() if edges} or None,
            "reference": str(concept.values[concept.reference]),
            "input": may_be_input and given.input is not False,
        }
    return {"data": dict(data) | found, "concepts": filled}
