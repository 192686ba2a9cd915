"""Reading all of a spec's files into one table, with its columns named as the spec names them."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.data.cells import Dialect
from cct.data.digits import paint_digits
from cct.data.image_sets import NUMBERED_SPLITS
from cct.data.layout import Layout, find_column, require_column
from cct.data.painting import LABEL_COLUMNS, paint_glyphs, source_set
from cct.data.reading import FILE_COLUMN, IMAGE_KINDS, guess_input, image_paths, read_rows
from cct.data.splitting import REPRESENTATIVE, TRAIN, splits_from_column
from cct.errors import InputError, listing
from cct.labels import Codes
from cct.spec.schema import EVERY_COLUMN, PAINTED_KINDS, SPLITS, DataSpec, Spec

_PRESETS: dict[str, dict[str, object]] = {
    "digits": {"target": "digit", "input": "image", "group": "original", "split": "split"},
    **{
        kind: {"target": column, "input": "image", "split": "split"}
        for kind, column in LABEL_COLUMNS.items()
    },
    "celeba": {"input": FILE_COLUMN, "split_values": NUMBERED_SPLITS},
    "waterbirds": {"target": "y", "input": "img_filename", "split_values": NUMBERED_SPLITS},
}


@dataclass(frozen=True)
class Gathered:
    data: DataSpec
    """With what the files settled filled in."""
    layout: Layout
    frame: pd.DataFrame
    given_split: Codes
    places: pd.MultiIndex
    """Each row's file, and its position there from 0."""

    def take(self, chosen: NDArray[np.bool_]) -> "Gathered":
        if chosen.all():
            return self
        return replace(
            self,
            frame=self.frame[chosen],
            given_split=self.given_split[chosen],
            places=self.places[chosen],
        )


def layout_of(data: DataSpec) -> Layout:
    file = data.path or data.train
    return Layout(
        kind=data.kind,
        target=str(data.target),
        input=data.input,
        group=data.group,
        columns=data.columns,
        separator=data.separator,
        encoding=data.encoding,
        sheet=data.sheet,
        root=os.path.relpath(data.root, file.parent) if data.root and file else None,
        dialect=Dialect(
            missing=tuple(data.missing),
            not_missing=tuple(data.not_missing),
            exact_labels=data.exact_labels,
            decimal=data.decimal,
            day_first=data.day_first,
        ),
    )


def _with_presets(data: DataSpec) -> DataSpec:
    presets = _PRESETS.get(data.kind, {})
    if data.kind == "images" and Path(str(data.path or data.train)).is_dir():
        presets = {"target": "class", "input": FILE_COLUMN}
    data = data.model_copy(update={k: v for k, v in presets.items() if not getattr(data, k)})
    if data.target is None:
        raise InputError("data.target is required. Name the column to predict.")
    return data


def source_label_columns(spec: Spec, data: DataSpec) -> list[str]:
    """What the source is trained to predict."""
    training = spec.source.training
    if training is None or spec.source.name == "actnorm_autoencoder":
        return []
    usual = LABEL_COLUMNS[source_set(data)] if data.kind in PAINTED_KINDS else str(data.target)
    return training.labels or [usual]


def _named_columns(spec: Spec, data: DataSpec) -> dict[str, str]:
    """Each column that the spec names, and the key that names it."""
    named = {getattr(data, key): f"data.{key}" for key in ("target", "input", "split", "group")}
    for name, concept in spec.concepts.items():
        named = dict.fromkeys(concept.columns or [name], f"concepts.{name}") | named
    for key in ("drop", "categorical"):
        named = dict.fromkeys(getattr(data, key), f"data.{key}") | named
    named = dict.fromkeys(source_label_columns(spec, data), "source.training.labels") | named
    named.pop(None, None)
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


def _read_files(
    spec: Spec, data: DataSpec, named: dict[str, str]
) -> tuple[DataSpec, dict[int, pd.DataFrame]]:
    """Each split's rows, train first, and `data` with its input column settled."""
    paths = {part: path for part, name in enumerate(SPLITS) if (path := getattr(data, name))}
    paths = {TRAIN: data.path} | paths
    frames: dict[int, pd.DataFrame] = {}
    for part, path in paths.items():
        assert path is not None
        target = [] if part == REPRESENTATIVE else [str(data.target)]
        expected = [*target, *(name for name in named if name != data.target)]
        frame, folder = read_rows(path, layout_of(data), expected, data.labels)
        frame = _renamed(frame, [*named, *map(str, frames.get(TRAIN, ()))])
        if part == TRAIN:
            # Concept labels may be in the other splits' files alone.
            _require(
                frame, {name: key for name, key in named.items() if key.startswith("data.")}, path
            )
            data = _with_input(data, frame, named, path)
        else:
            inputs = [data.input] if data.input else input_columns(spec, data, frames[TRAIN])
            for name in (*target, *inputs):
                require_column(frame, name, f"data.{SPLITS[part]}, in {path}")
        if data.kind in IMAGE_KINDS:
            frame[data.input] = image_paths(frame[data.input], data.root or folder)
        frames[part] = frame
    return data, frames


def gather(spec: Spec) -> Gathered:
    data = _with_presets(spec.data)
    named = _named_columns(spec, data)
    if data.kind == "digits":
        frames = {TRAIN: _renamed(paint_digits(data.seed), list(named))}
    elif data.kind in PAINTED_KINDS:
        painted = paint_glyphs(data, with_source=spec.source.training is not None)
        frames = {TRAIN: _renamed(painted, list(named))}
    else:
        data, frames = _read_files(spec, data, named)
    whole = pd.concat(frames.values()) if len(frames) > 1 else frames[TRAIN]
    _require(whole, named, data.path or data.train or "the digits set")
    # A column that only another split's file has is no input.
    if EVERY_COLUMN not in spec.concepts:
        whole = whole[[name for name in whole if name in frames[TRAIN] or name in named]]

    is_published_layout = data.kind in IMAGE_KINDS and (
        data.kind != "images" or Path(str(data.path)).is_dir()
    )
    split = data.split or (
        "split" if is_published_layout and len(frames) == 1 and "split" in whole else None
    )
    dialect = layout_of(data).dialect.learned_from(frames[TRAIN].drop(columns=data.input or []))
    if split is None:
        given = np.repeat(list(frames), [len(frame) for frame in frames.values()])
    else:
        given = splits_from_column(whole[split], data.split_values, dialect)
    data = data.model_copy(
        update={"split": split, "decimal": dialect.decimal, "day_first": dialect.day_first}
    )
    return Gathered(
        data, replace(layout_of(data), dialect=dialect), whole, given, _places(data, frames)
    )


def _places(data: DataSpec, frames: dict[int, pd.DataFrame]) -> pd.MultiIndex:
    files = [str(getattr(data, SPLITS[part]) or data.path or data.kind) for part in frames]
    sizes, distinct = [len(frame) for frame in frames.values()], list(dict.fromkeys(files))
    codes = (
        np.repeat([distinct.index(file) for file in files], sizes),
        np.concatenate([np.arange(size) for size in sizes]),
    )
    return pd.MultiIndex([distinct, range(max(sizes))], codes, verify_integrity=False)


def _with_input(data: DataSpec, frame: pd.DataFrame, named: dict[str, str], path: Path) -> DataSpec:
    if data.kind == "table":
        if data.input is not None:
            raise InputError(
                "data.input: a table's inputs are all its columns. Use `data.drop`, or another "
                "`data.kind`."
            )
        return data
    found = data.input or guess_input(frame, data.kind, list(named))
    if found is None:
        raise InputError(
            f"data.input is required for {path}. Name the column of {data.kind}: "
            f"{listing(frame.columns)}."
        )
    return data.model_copy(update={"input": found})


def input_columns(spec: Spec, data: DataSpec, frame: pd.DataFrame) -> list[str]:
    """A table's inputs, in an order that does not depend on the file's."""
    left_out = {data.target, data.split, data.group, *data.drop, *source_label_columns(spec, data)}
    for name, concept in spec.concepts.items():
        if concept.role == "suppress" or concept.input is False:
            left_out.update(concept.columns or [name])
    return sorted((str(name) for name in frame if name not in left_out), key=str.casefold)
