"""Reading all of a spec's files into one table, with its columns named as the spec names them."""

import itertools
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import infer_dtype

from cct.core.errors import InputError, listing
from cct.core.labels import Codes
from cct.data.kinds import kind_of
from cct.data.layout import DataFile, Layout, find_column, require_column
from cct.data.split_names import (
    guess_meanings,
    looks_like_folds,
    looks_like_split,
    splits_from_column,
)
from cct.data.splits import REPRESENTATIVE, TRAIN
from cct.data.tables.class_names import CLASS_NAMES
from cct.data.tables.dialect import TYPED, Dialect
from cct.data.tables.formats import EMPTY_ROWS
from cct.data.tables.shards import SPLIT_COLUMN
from cct.data.tables.sheets import check_calculated
from cct.spec.schema import EVERY_COLUMN, SPLITS, ConceptSpec, DataSpec, Spec


@dataclass(frozen=True)
class RawRows:
    data: DataSpec
    """Holds the spec's `data` section, with the detected split column filled in."""
    layout: Layout
    frame: pd.DataFrame
    given_split: Codes
    places: pd.MultiIndex
    """Holds the file that each row came from, and the row's position there, from 0."""
    warnings: list[str]

    def take(self, chosen: NDArray[np.bool_]) -> "RawRows":
        if chosen.all():
            return self
        return replace(
            self,
            frame=self.frame[chosen],
            given_split=self.given_split[chosen],
            places=self.places[chosen],
        )

    def special_columns(self) -> set[str | None]:
        layout = self.layout
        return {layout.target, *layout.inputs, layout.group, layout.weight, self.data.split or None}


def layout_of(data: DataSpec) -> Layout:
    presets, file = kind_of(data.kind).presets(data), data.path or data.train
    target = "" if data.task == "none" else data.target or presets.get("target", "")
    if not target and data.task not in (None, "none"):
        raise InputError("data.target is required. Name the column to predict.")
    first, second = data.input_names()[:1], data.input_names()[1:]
    if second and not kind_of(data.kind).modality.takes_pairs:
        raise InputError("data.input: only texts come in pairs. Name one column.")
    return Layout(
        kind=data.kind,
        target=target,
        input=next(iter(first), presets.get("input")),
        pair=next(iter(second), None),
        class_names={} if data.class_names else None,
        group=data.group or presets.get("group"),
        weight=data.weight,
        scores=data.score_columns() or None,
        root=os.path.relpath(data.root, file.parent) if data.root and file else None,
        dialect=Dialect(
            missing=tuple(data.missing),
            not_missing=tuple(data.not_missing),
            **data.model_dump(include={"exact_labels", "decimal", "day_first"}),
        ),
        **data.model_dump(
            include={"folders", "columns", "separator", "encoding", "sheet", "rules"}
        ),
    )


def source_label_columns(spec: Spec, layout: Layout) -> list[str]:
    """Names the columns that the feature extractor is trained to predict, if it is trained."""
    training = spec.source.training
    if training is None or spec.source.name == "actnorm_autoencoder":
        return []
    names = training.labels or [kind_of(layout.kind).source_label(spec.data) or layout.target]
    if not all(names):
        raise InputError("source.training.labels is required without a target. Name a column.")
    return names


def input_columns(spec: Spec, rows: RawRows, concepts: Mapping[str, ConceptSpec]) -> list[str]:
    """Names a table's input columns, sorted so that the file's column order does not matter."""
    left_out = {*rows.special_columns(), *rows.data.drop, *source_label_columns(spec, rows.layout)}
    for name, concept in concepts.items():
        if concept.role == "suppress" or concept.input is False:
            left_out.update(concept.columns or [name])
    return sorted((str(name) for name in rows.frame if name not in left_out), key=str.casefold)


def named_columns(spec: Spec, layout: Layout) -> dict[str, str]:
    """Maps each column that the spec names to the key that names it. The target comes first."""
    special = {
        "target": layout.target or None,
        "split": spec.data.split or None,
        "group": layout.group,
        "weight": layout.weight,
    }
    named = {name: f"data.{key}" for key, name in special.items() if name is not None}
    named |= dict.fromkeys(layout.inputs, "data.input")
    named |= dict.fromkeys(layout.scores or (), "data.scores")
    for name, concept in spec.concepts.items():
        named = dict.fromkeys(concept.columns or [name], f"concepts.{name}") | named
    for key in ("drop", "categorical"):
        named = dict.fromkeys(getattr(spec.data, key), f"data.{key}") | named
    named = dict.fromkeys(source_label_columns(spec, layout), "source.training.labels") | named
    named.pop(EVERY_COLUMN, None)
    return dict(sorted(named.items(), key=lambda item: item[1] != "data.target"))


def _renamed(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    found = {find_column(frame.columns, name): name for name in names if name not in frame}
    return frame.rename(columns={old: new for old, new in found.items() if old not in names})


def _require(frame: pd.DataFrame, named: dict[str, str], path: object) -> None:
    for name, key in named.items():
        try:
            require_column(frame, name, f"{key}, in {path}")
        except InputError as error:
            if any(other in frame for other in named):
                raise
            raise InputError(
                f"{error} If the file has no header, list its columns in `data.columns`."
            ) from None


def _with_input(
    layout: Layout, frame: pd.DataFrame, named: list[str], path: Path, *, may_be_a_pair: bool
) -> Layout:
    """Return the layout with its input column, which is detected if the spec names none."""
    modality = kind_of(layout.kind).modality
    if modality.reads_every_column:
        if layout.input is not None:
            raise InputError(
                "data.input: a table's inputs are all its columns. Use `data.drop`, or another "
                "`data.kind`."
            )
        return layout
    if may_be_a_pair and modality.takes_pairs and not layout.inputs:
        # A query can be too short to pass for text, so every column of strings counts.
        strings = [str(n) for n in frame if n not in named and infer_dtype(frame[n]) == "string"]
        strings = [n for n in strings if layout.dialect.type_of(frame[n]) == "category"]
        if len(strings) > 1:
            raise InputError(
                f"data.input is required for {path}. Name the column of text, or the two of a "
                f"pair in the model's order, as in [query, passage]. It has {listing(strings)}."
            )
    found = layout.inputs[:1] or modality.candidates(frame, named)
    if len(found) != 1:
        raise InputError(
            f"data.input is required for {path}. Name the column of {layout.kind}: "
            f"{listing(frame.columns)}."
        )
    return replace(layout, input=found[0])


def _read_files(
    spec: Spec, layout: Layout, named: dict[str, str], warnings: list[str], *, may_be_a_pair: bool
) -> tuple[Layout, dict[int, pd.DataFrame]]:
    """Reads each split's file, train first, and records the input column and class names found."""
    data, kind, frames = spec.data, kind_of(layout.kind), dict[int, pd.DataFrame]()
    for part, path in data.files().items():
        target = [layout.target] if layout.target and part != REPRESENTATIVE else []
        expected = [*target, *(name for name in named if name != layout.target)]
        labels = data.labels if part == TRAIN or path.is_dir() else None
        file = DataFile(path, expected, labels, data.root, warnings=warnings)
        frame = _renamed(kind.read_rows(file, layout), [*named, *map(str, frames.get(TRAIN, ()))])
        if layout.class_names is not None:
            found = frame.attrs.get(CLASS_NAMES, {})
            found = {str(find_column(frame.columns, name)): each for name, each in found.items()}
            layout = replace(layout, class_names=found | layout.class_names)
        if part == TRAIN:
            # The training file may lack the concept columns, if another split's file has them.
            _require(frame, {n: key for n, key in named.items() if key.startswith("data.")}, path)
            layout = _with_input(layout, frame, list(named), path, may_be_a_pair=may_be_a_pair)
        for name in (*target, *layout.inputs):
            require_column(frame, name, f"data.{SPLITS[part]}, in {path}")
        reads_all = layout.input is None or EVERY_COLUMN in spec.concepts
        used = [
            n for n in frame if n not in data.drop and (reads_all or n in (*named, layout.input))
        ]
        check_calculated(frame, used)
        if layout.input is not None:
            frame[layout.input] = kind.located(frame[layout.input], file, layout)
        frames[part] = frame
    return layout, frames


def _with_split_column(
    data: DataSpec, first: pd.DataFrame, taken: Collection[str], dialect: Dialect
) -> tuple[DataSpec, list[str]]:
    """Detects the column that gives the splits, and returns the updated `data` with warnings."""
    kind = kind_of(data.kind)
    presets, warnings, folds = kind.presets(data), [], []
    split, meanings = data.split, data.split_values or presets.get("split_values", {})
    if split is None:
        free = [str(name) for name in first if name not in taken]
        is_usual = kind.has_split_column(data) and len(data.files()) == 1 and SPLIT_COLUMN in first
        preset = presets.get("split") or (SPLIT_COLUMN if is_usual else None)
        found = [preset] if preset else [n for n in free if looks_like_split(first[n], dialect)]
        if len(found) > 1:
            raise InputError(
                f"The columns {listing(map(repr, found))} all look like splits. Name one in "
                "`data.split`, and list the others in `data.drop`."
            )
        split = next(iter(found), None)
        if kind.modality.reads_every_column:
            folds = [name for name in free if looks_like_folds(first[name])]
            warnings = [
                f"The column '{name}' looks like folds, so it is no input. To split by it, name it "
                "in `data.split` and give `data.split_values`."
                for name in folds
            ]
    if split:
        guessed, more = guess_meanings(first[split], meanings, dialect, is_named=bool(data.split))
        meanings, warnings = meanings | guessed, warnings + more
    settled = {"split": split, "split_values": meanings, "drop": [*data.drop, *folds]}
    return DataSpec.model_validate(dict(data) | settled), warnings


def gather(spec: Spec, *, may_be_a_pair: bool = False) -> RawRows:
    """Read the spec's files. With `may_be_a_pair`, the spec must choose among text columns."""
    data, kind, warnings = spec.data, kind_of(spec.data.kind), list[str]()
    kind.check(data)
    layout = layout_of(data)
    named = named_columns(spec, layout)
    roles = {concept.role for concept in spec.concepts.values()}
    if not layout.target and (spec.discover or "search" in roles):
        raise InputError(
            "data.target is required to search for shortcuts. Name the column to predict. To only "
            "erase concepts, give each the role suppress or keep."
        )
    if (generated := kind.generate(data, with_source=spec.source.training is not None)) is None:
        layout, frames = _read_files(spec, layout, named, warnings, may_be_a_pair=may_be_a_pair)
    else:
        frames = {TRAIN: _renamed(generated, list(named))}
    whole, first = pd.concat(frames.values()) if len(frames) > 1 else frames[TRAIN], frames[TRAIN]
    _require(whole, named, data.path or data.train or f"the {data.kind} set")
    # A column that the training file lacks cannot be a model input.
    if EVERY_COLUMN not in spec.concepts:
        whole = whole[[name for name in whole if name in first or name in named]]
    dialect = layout.dialect.learned_from(first.drop(columns=layout.inputs))
    data, guesses = _with_split_column(data, first, [*named, *layout.inputs], dialect)
    given = np.repeat(list(frames), [len(frame) for frame in frames.values()])
    if data.split:
        given[: len(first)] = splits_from_column(first[data.split], data.split_values, dialect)
    as_typed = data.rules > 1 and all(frame.attrs.get(TYPED) for frame in frames.values())
    layout = replace(layout, dialect=replace(dialect, as_typed=as_typed))
    rows = RawRows(data, layout, whole, given, _places(data, frames), warnings + guesses)
    if kind.modality.reads_every_column:
        inputs = [name for name in input_columns(spec, rows, spec.concepts) if name in first]
        for part, name in itertools.product(list(frames)[1:], inputs):
            require_column(frames[part], name, f"data.{SPLITS[part]}, in {data.files()[part]}")
    return rows


def _places(data: DataSpec, frames: dict[int, pd.DataFrame]) -> pd.MultiIndex:
    files = [str(data.files().get(part, data.kind)) for part in frames]
    sizes, distinct = [len(frame) for frame in frames.values()], list(dict.fromkeys(files))
    skipped = [list(frame.attrs.get(EMPTY_ROWS, ())) for frame in frames.values()]
    positions = np.concatenate(
        [np.delete(np.arange(n + len(gaps)), gaps) for n, gaps in zip(sizes, skipped, strict=True)]
    )
    codes = np.repeat([distinct.index(file) for file in files], sizes), positions
    return pd.MultiIndex([distinct, range(positions.max() + 1)], codes, verify_integrity=False)
