"""Folders of images as tables: class folders, and CelebA's and Waterbirds' own layouts."""

import os
from collections import Counter
from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from cct.data.cells import place
from cct.data.files import open_text, opening_bytes
from cct.data.layout import Layout, find_column, require_column
from cct.data.splitting import split_word
from cct.data.tables import located, read_table
from cct.errors import InputError

NUMBERED_SPLITS = {"0": "train", "1": "validation", "2": "test"}
_CELEBA_IMAGES = "img_align_celeba"


def image_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def _image_files(folder: Path) -> list[PurePosixPath]:
    suffixes = image_suffixes()
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        inside = PurePosixPath(Path(parent).relative_to(folder).as_posix())
        found += [
            inside / n
            for n in files
            if not n.startswith(".") and Path(n).suffix.lower() in suffixes
        ]
    if not found:
        raise InputError(f"{folder} holds no image files. Correct the path.")
    return sorted(found)


def read_class_folders(folder: Path, layout: Layout) -> pd.DataFrame:
    """`[split/]class/[subfolder/]image` as columns. Paths are relative to `folder`."""
    files = _image_files(folder)
    levels = [list(file.parent.parts) for file in files]
    columns: dict[str, list[str | None]] = {str(layout.input): [str(file) for file in files]}
    if all(len(parts) > 1 and split_word(parts[0]) for parts in levels):
        columns["split"] = [parts.pop(0) for parts in levels]
    for depth, name in enumerate((layout.target, "subfolder")):
        if any(len(parts) > depth for parts in levels):
            columns[name] = [parts[depth] if len(parts) > depth else None for parts in levels]
    return located(pd.DataFrame(columns, index=range(1, len(files) + 1)), f"{folder}, image")


def join_labels(
    images: pd.DataFrame, path: Path, layout: Layout, expected: list[str]
) -> pd.DataFrame:
    """Add a table's columns to the images that it names, by the end of their paths."""
    table = read_table(path, layout, expected)
    named = table[require_column(table, str(layout.input), f"data.labels, in {path}")]
    files = [PurePosixPath(file).parts for file in images[layout.input]]
    endings = [
        (parts[start:], row) for row, parts in enumerate(files) for start in range(len(parts))
    ]
    row_of_ending, matches = dict(endings), Counter(ending for ending, _ in endings)
    labels_of_image = [-1] * len(images)
    for position, cell in enumerate(named):
        ending = PurePosixPath(str(cell).strip().replace("\\", "/")).parts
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
    added = table.drop(columns=named.name).reset_index(drop=True).reindex(labels_of_image)
    kept = [name for name in images if find_column(added.columns, str(name)) is None]
    return pd.concat([images[kept], added.set_axis(images.index)], axis="columns")


def _spaced_lines(path: Path) -> list[tuple[int, list[str]]]:
    opening_bytes(path)
    return [
        (n, line.split()) for n, line in enumerate(open_text(path, "latin-1"), 1) if line.strip()
    ]


def is_celeba(folder: Path) -> bool:
    return any(folder.glob("list_attr_celeba*")) or any(folder.glob(f"{_CELEBA_IMAGES}*"))


def read_celeba(root: Path, layout: Layout) -> pd.DataFrame:
    if not (root / _CELEBA_IMAGES).is_dir():
        archive = root if root.is_file() else root / f"{_CELEBA_IMAGES}.zip"
        if archive.is_file():
            opening_bytes(archive)
            raise InputError(
                f"{archive} is still packed. Unpack it, and name the folder that holds it."
            )
        raise InputError(f"{root} has no folder {_CELEBA_IMAGES}. Name the folder that holds it.")
    attributes = root / "list_attr_celeba.txt"
    lines = _spaced_lines(attributes)
    if len(lines) < 3 or lines[0][1] != [str(len(lines) - 2)]:
        raise InputError(
            f"{attributes} does not have the number of rows that its first line gives. Download it "
            "again."
        )
    names = [str(layout.input), *lines[1][1]]
    for number, cells in lines[2:]:
        if len(cells) != len(names):
            raise InputError(
                f"{attributes}, line {number} has {len(cells) - 1} values, not {len(names) - 1}. "
                "Download it again."
            )
    frame = pd.DataFrame([cells for _, cells in lines[2:]], [n for n, _ in lines[2:]], names)
    if (partition := root / "list_eval_partition.txt").exists():
        frame["split"] = frame[names[0]].map(
            {cells[0]: cells[-1] for _, cells in _spaced_lines(partition)}
        )
    # One common download nests the folder inside another of the same name.
    nested = (root / _CELEBA_IMAGES / _CELEBA_IMAGES).is_dir()
    frame[names[0]] = f"{_CELEBA_IMAGES}/" * (1 + nested) + frame[names[0]]
    return located(frame, f"{attributes}, line")
