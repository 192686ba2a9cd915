"""Reading a table that spans several files, such as a folder, a glob or a Hugging Face data set."""

import glob
import re
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd

from cct.core.errors import InputError, first_line, listing
from cct.core.extras import require
from cct.data.layout import DataFile, Layout, find_column
from cct.data.split_names import usual_meaning
from cct.data.tables.arrow import frame_from_arrow
from cct.data.tables.class_names import CLASS_NAMES, with_known_codes
from cct.data.tables.dialect import fold
from cct.data.tables.files import data_suffix, files_below, is_hidden
from cct.data.tables.formats import (
    EMPTY_ROWS,
    FORMATS,
    format_of,
    located,
    read_table,
)
from cct.data.tables.memory import held_parts
from cct.spec.schema import HUB_PREFIX, MEMORY_PREFIX

SPLIT_COLUMN = "split"
_SHARD = re.compile(r"(.+)-\d+-of-\d+\b.*")
_NO_DATA = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")

Part = tuple[str | None, pd.DataFrame]
"""Pairs one file's rows with the split that its name gives, if any."""


def is_shard(name: str) -> bool:
    return bool(_SHARD.fullmatch(name)) and name.endswith((".parquet", ".arrow"))


def _glob_root(path: Path) -> Path | None:
    """Returns the folder that a glob pattern starts at, or None if `path` is not a pattern."""
    if path.exists() or not glob.has_magic(str(path)):
        return None
    return next(parent for parent in path.parents if parent.is_dir())


def is_collection(path: Path) -> bool:
    return str(path).startswith(HUB_PREFIX) or path.is_dir() or _glob_root(path) is not None


def folder_of(path: Path) -> Path:
    """Returns the folder that relative image paths in these tables start at."""
    return path if path.is_dir() else _glob_root(path) or path.parent


def _natural(path: Path) -> list[Any]:
    """Gives a sort key that puts part-2 before part-10."""
    return [int(each) if n % 2 else each for n, each in enumerate(re.split(r"(\d+)", str(path)))]


def table_files(path: Path) -> list[Path]:
    """Lists the files that a glob matches, or a folder's table files of the preferred format."""
    if (root := _glob_root(path)) is not None:
        found = [each for each in root.glob(str(path.relative_to(root))) if each.is_file()]
        return sorted((each for each in found if not is_hidden(each.name)), key=_natural)
    found = [path / each for each in files_below(path) if each.name not in _NO_DATA]
    by_format: dict[str, list[Path]] = {kind.name: [] for kind in FORMATS.values()}
    for each in sorted(found, key=_natural):
        if each.suffix.lower() != ".zip" and data_suffix(each) in FORMATS:
            by_format[format_of(each).name].append(each)
    return next(filter(None, by_format.values()), [])


def _split_of(name: PurePath) -> str | None:
    shard = _SHARD.fullmatch(name.name)
    names = [shard[1] if shard else name.name.partition(".")[0], *reversed(name.parent.parts)]
    if (found := next(filter(usual_meaning, names), None)) is None:
        return shard[1] if shard else None
    # The WILDS benchmark's `id_val` and `id_test` keep their names, so their use is warned of.
    return found if found.startswith("id_") else usual_meaning(found)


def _splits_of_files(file: DataFile) -> dict[Path, str | None]:
    folder = folder_of(file.path)
    splits = {path: _split_of(path.relative_to(folder)) for path in table_files(file.path)}
    if not splits:
        raise InputError(f"{file.path} has no table files, such as .parquet or .csv. Correct it.")
    unnamed = [path.name for path, name in splits.items() if name is None]
    if not any(usual_meaning(name or "") for name in splits.values()):
        splits = dict.fromkeys(splits)
    elif unnamed:
        file.warnings.append(
            f"In {file.path}, these files name no split and are left out: {listing(unnamed, 5)}."
        )
        splits = {path: name for path, name in splits.items() if name is not None}
    subsets = {
        "/".join(n for n in path.relative_to(folder).parent.parts if not usual_meaning(n))
        for path, name in splits.items()
        if name is not None
    }
    subsets = {name for name in subsets if "=" not in name}
    if file.path.is_dir() and len(subsets) > 1:
        raise InputError(
            f"{folder} holds several data sets: {listing(sorted(subsets), 8)}. Name one's folder, "
            "or a glob that matches the files to read."
        )
    return splits


def _with_partitions(frame: pd.DataFrame, path: Path, file: DataFile) -> pd.DataFrame:
    """Adds a column for each folder in `path` that is named like `year=2024`."""
    folders = path.relative_to(folder_of(file.path)).parent.parts
    partitions = [name.partition("=") for name in folders if "=" in name]
    return frame.assign(**{k: unquote(v) for k, _, v in partitions if k not in frame})


def _file_parts(file: DataFile, layout: Layout) -> list[Part]:
    parts: list[Part] = []
    for path, split in _splits_of_files(file).items():
        frame = read_table(replace(file, path=path), layout)
        layout = _knowing_names(layout, frame)
        parts.append((split, _with_partitions(frame, path, file)))
    return parts


def _knowing_names(layout: Layout, frame: pd.DataFrame) -> Layout:
    if layout.class_names is None:
        return layout
    return replace(layout, class_names=frame.attrs[CLASS_NAMES] | layout.class_names)


def _hub_parts(file: DataFile, layout: Layout) -> list[Part]:
    datasets = require("datasets")
    name, _, subset = str(file.path).removeprefix(HUB_PREFIX).partition(":")
    try:
        splits = datasets.load_dataset(name, subset or None)
    except Exception as error:  # `datasets` passes on whatever its downloaders raise.
        raise InputError(
            f"{file.path} could not be loaded ({first_line(error)}). Check its name and the "
            "connection. Write a subset as hf:NAME:SUBSET."
        ) from None
    parts: list[Part] = []
    for split, rows in splits.items():
        frame = with_known_codes(frame_from_arrow(rows.with_format("arrow")[:]), layout)
        layout = _knowing_names(layout, frame)
        parts.append((str(split), located(frame, f"{file.path}, {split}, row")))
    return parts


def _joined(parts: list[Part], file: DataFile, layout: Layout) -> pd.DataFrame:
    first = parts[0][1]
    for split, frame in parts:
        differing = set(map(fold, frame)) ^ set(map(fold, first))
        # Publishers often leave the target out of their test files.
        if differing - ({fold(layout.target)} if split != parts[0][0] else set()):
            names = (each.index[0][0].rpartition(",")[0] for each in (first, frame))
            raise InputError(
                f"{' and '.join(names)} differ in the columns {listing(sorted(differing), 8)}. "
                "Name files that belong together, with a glob or with a key for each split."
            )
    frames = [
        f.rename(columns=lambda name: find_column(first.columns, name) or name) for _, f in parts
    ]
    whole = pd.concat(frames)
    whole.attrs = {key: first.attrs[key] for key in first.attrs.keys() - {EMPTY_ROWS}}
    whole.attrs[CLASS_NAMES] = {
        name: names for _, f in parts for name, names in f.attrs.get(CLASS_NAMES, {}).items()
    }
    splits = [split for split, _ in parts]
    if len(set(splits)) > 1 and find_column(whole.columns, SPLIT_COLUMN) is None:
        whole[SPLIT_COLUMN] = np.repeat(np.array(splits, object), list(map(len, frames)))
    return whole


def _labels_beside(path: Path) -> Path:
    stem = path.name.partition(".")[0]
    swapped = [
        re.sub(r"(?i)(?<![a-z])(x|emb[a-z]*|feat[a-z]*|vec[a-z]*)(?![a-z])", word, stem)
        for word in ("y", "labels")
    ]
    tables = [each for each in sorted(path.parent.iterdir()) if each != path and each.is_file()]
    tables = [each for each in tables if each.suffix.lower() in FORMATS]
    tables = [each for each in tables if each.stem != stem or format_of(each).name != "arrays"]
    for name in map(str.lower, (stem, f"{stem}_labels", *swapped, "labels", "metadata")):
        found = [each for each in tables if each.stem.lower() == name]
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{path} holds no labels. Name a table with one row for each of its rows: `data.labels` "
        f"in a spec, or `--labels` for a model. Or save that table beside it as {stem}.csv."
    )


def _with_labels(arrays: pd.DataFrame, file: DataFile, layout: Layout) -> pd.DataFrame:
    path = file.labels or _labels_beside(file.path)
    labels = read_table(replace(file, path=path, every_row=True), layout)
    labels = labels[: max(len(arrays), len(labels) - labels.isna().all(axis=1)[::-1].argmin())]
    if len(labels) != len(arrays):
        raise InputError(
            f"{file.path} has {len(arrays):,} rows, and {path} has {len(labels):,}. Give one row "
            "of labels for each, in the same order, under a header."
        )
    return labels.assign(**{name: arrays[name].to_numpy() for name in arrays if name not in labels})


def read_tables(file: DataFile, layout: Layout) -> pd.DataFrame:
    """Reads a file, folder, glob or data set. Files named as splits add a column `split`."""
    if str(file.path).startswith(MEMORY_PREFIX):
        return _joined(held_parts(file, layout), file, layout)
    if is_collection(file.path):
        read = _hub_parts if str(file.path).startswith(HUB_PREFIX) else _file_parts
        return _joined(read(file, layout), file, layout)
    frame = read_table(file, layout)
    lacks_labels = frame.shape[1] == 1 and not file.every_row
    if format_of(file.path).name == "arrays" and (file.labels or lacks_labels):
        return _with_labels(frame, file, layout)
    return frame
