"""Reading a folder of images as a table of paths and labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd

from cct.core.errors import InputError, listing
from cct.data.layout import DataFile, Layout, find_column, require_column
from cct.data.modalities.image_files import how_to_read, image_suffixes
from cct.data.split_names import SPLIT_WORDS, usual_meaning
from cct.data.tables.class_names import CLASS_NAMES
from cct.data.tables.dialect import place
from cct.data.tables.files import files_below, open_text
from cct.data.tables.formats import FORMATS, located, read_table
from cct.data.tables.shards import SPLIT_COLUMN, is_shard, table_files

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
METADATA_COLUMN = "file_name"
"""Hugging Face's metadata files give image paths under this column name."""
_NO_IMAGES = {*FORMATS, ".txt", ".md", ".xml", ".yaml", ".yml", ".py", ".db", ".ini", ".zip"}
"""Files with these extensions are skipped in an image folder without a warning."""


def is_image_folder(path: Path) -> bool:
    """Tells whether a folder's rows are image files, as opposed to rows of table files."""
    if not path.is_dir():
        return False
    if any(is_shard(each.name) for pattern in ("*", "data/*") for each in path.glob(pattern)):
        return False
    suffixes = image_suffixes() | {".heic", ".heif", ".dcm"}
    has_images = any(file.suffix.lower() in suffixes for file in files_below(path))
    return has_images or not table_files(path)


def _passed_over(others: list[PurePosixPath], folder: Path) -> list[str]:
    counts = Counter(file.suffix.lower() for file in others if file.parent.name or file.suffix)
    return [
        f"{count:,} {suffix or 'other'} files in {folder} are left out. "
        f"{how_to_read(suffix) or 'To read images without an ending, give them one.'}"
        for suffix, count in counts.most_common()
        if suffix not in _NO_IMAGES
    ]


def _starts_with_splits(levels: list[list[str]]) -> bool:
    """Tells whether the top-level folders are splits, as opposed to classes like `test tube`."""
    depths = {parts[0]: len(parts) for parts in levels if parts}
    meanings = {name: usual_meaning(name) for name in depths if usual_meaning(name)}
    exact = {name for name in meanings if name.casefold() in SPLIT_WORDS}
    if len({meanings[name] for name in exact}) > 1:
        return True
    if len(set(meanings.values())) > 1:
        return len(meanings) == len(depths) or (
            2 * len(meanings) >= len(depths) and any(depths[name] > 1 for name in meanings)
        )
    other_depths = [depth for name, depth in depths.items() if name not in exact]
    return any(depths[name] > max(other_depths, default=1) for name in exact)


def _level_names(levels: list[list[str]], layout: Layout) -> list[str]:
    """Names the label column that each level of folders gives."""
    depth = max(map(len, levels))
    if layout.folders is not None:
        # Images to predict on, or one split's images, may lack the outer levels of folders.
        return layout.folders[-depth:] if 0 < depth < len(layout.folders) else layout.folders
    names = ["class" if layout.target in ("", "subfolder") else layout.target, "subfolder"]
    return [SPLIT_COLUMN, *names] if _starts_with_splits(levels) else names


def _layout_warnings(frame: pd.DataFrame, file: DataFile, layout: Layout) -> Iterator[str]:
    if layout.folders is not None or layout.target not in frame:
        return
    classes = sorted(frame[layout.target].dropna().unique())
    if named := [name for name in classes if name.casefold() in SPLIT_WORDS]:
        yield (
            f"In {file.path}, the folder '{named[0]}' is read as a class, beside "
            f"{listing((c for c in classes if c != named[0]), 5)}. Say which it is with "
            f"`data.folders: [{layout.target}]` or `[split, {layout.target}]`."
        )
    if "subfolder" in frame and "subfolder" not in (layout.target, *file.expected):
        inner = frame.groupby("subfolder")[layout.target].nunique()
        if len(inner) > 1 and (inner > 1).mean() > 0.5:
            yield (
                f"{file.path} has two levels of folders. The outer ones ({listing(classes, 5)}) "
                f"are read as the classes, not the inner ones ({listing(inner.index, 5)}). Name "
                f"the levels to settle it, as in `data.folders: [domain, {layout.target}]`."
            )


def _metadata(tables: list[PurePosixPath], file: DataFile, layout: Layout) -> pd.DataFrame | None:
    """Reads Hugging Face's `metadata` tables, with image paths made relative to the top folder."""
    frames = []
    for name in tables:
        table_file = replace(
            file, path=file.path / name, expected=[METADATA_COLUMN], every_row=False
        )
        if (
            name.suffix == ".csv"
            and METADATA_COLUMN not in open_text(table_file, None).read(65_536).lower()
        ):
            continue  # Without a column of file names, this is no Hugging Face metadata file.
        table = read_table(table_file, replace(layout, columns=None))
        if (column := find_column(table.columns, METADATA_COLUMN)) is not None:
            paths = [f"{name.parent}/{str(cell).strip()}" for cell in table.pop(column)]
            frames.append(table.assign(**{str(layout.input): paths}))
    return pd.concat(frames) if frames else None


def read_image_folder(file: DataFile, layout: Layout) -> pd.DataFrame:
    """Returns one row per image, with its relative path, its folders' names and its labels."""
    folder, suffixes, found = file.path, image_suffixes(), sorted(files_below(file.path))
    images = [each for each in found if each.suffix.lower() in suffixes]
    left_out = _passed_over([each for each in found if each.suffix.lower() not in suffixes], folder)
    if not images:
        raise InputError(
            " ".join([f"{folder} holds no image files.", *(left_out or ["Correct the path."])])
        )
    file.warnings.extend(left_out)
    levels = [list(each.parent.parts) for each in images]
    names = _level_names(levels, layout)
    if names[0] == SPLIT_COLUMN and not all(levels) and not file.every_row:
        loose = [each for each in images if not each.parent.parts]
        file.warnings.append(
            f"In {folder}, these lie in no split and are left out: {listing(loose, 5)}."
        )
        images, levels = [each for each in images if each.parent.parts], list(filter(None, levels))
    columns: dict[str, list[str | None]] = {str(layout.input): list(map(str, images))}
    for depth, name in enumerate(names[: max(map(len, levels))]):
        columns[name] = [parts[depth] if len(parts) > depth else None for parts in levels]
    frame = located(pd.DataFrame(columns, index=range(1, len(images) + 1)), f"{folder}, image")

    tables = [each for each in found if each.name in METADATA_FILES]
    if file.labels is not None:
        expected = [str(layout.input), METADATA_COLUMN, *file.expected]
        labels = read_table(replace(file, path=file.labels, expected=expected), layout)
    else:
        labels = None if file.every_row else _metadata(tables, file, layout)
    if not file.every_row and (labels is None or find_column(labels, layout.target) is None):
        file.warnings.extend(_layout_warnings(frame, file, layout))
    return frame if labels is None else _joined(frame, labels, file, layout)


def _joined(
    images: pd.DataFrame, table: pd.DataFrame, file: DataFile, layout: Layout
) -> pd.DataFrame:
    """Joins a table of labels to the images, matching on the end of each path."""
    column = find_column(table.columns, str(layout.input)) or find_column(table, METADATA_COLUMN)
    named = table[
        column or require_column(table, str(layout.input), f"data.labels, in {file.labels}")
    ]
    named = named.dropna()
    files = [PurePosixPath(name).parts for name in images[layout.input]]
    endings = [
        (parts[start:], row) for row, parts in enumerate(files) for start in range(len(parts))
    ]
    row_of_ending, matches = dict(endings), Counter(ending for ending, _ in endings)
    # An exact path identifies its image, even if a longer path has the same ending.
    row_of_ending |= {parts: row for row, parts in enumerate(files)}
    for parts in files:
        matches[parts] = 1
    labels_of_image = [-1] * len(images)
    for position, cell in enumerate(named):
        ending = PurePosixPath(str(cell).strip().replace("\\", "/")).parts
        if not matches[ending] and file.path.joinpath(*ending).is_file():
            continue  # This file is not an image, and was already skipped with a warning.
        if matches[ending] != 1 or labels_of_image[row_of_ending[ending]] != -1:
            problem = (
                "names no image in the folder"
                if not matches[ending]
                else "does not single out one image"
            )
            raise InputError(
                f"{place(named, position)}: '{cell}' {problem}. Give each image's path inside the "
                "folder, once."
            )
        labels_of_image[row_of_ending[ending]] = position
    added = table.dropna(subset=named.name).drop(columns=named.name)
    added = added.reset_index(drop=True).reindex(labels_of_image)
    # A folder that holds every image, such as `images/`, is not a class.
    kept = [
        name
        for name in images
        if find_column(added.columns, str(name)) is None
        and (name != layout.target or images[name].nunique() > 1 or file.labels)
    ]
    joined = pd.concat([images[kept], added.set_axis(images.index)], axis="columns")
    joined.attrs[CLASS_NAMES] = table.attrs.get(CLASS_NAMES, {})
    return joined
