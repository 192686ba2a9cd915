"""Reading CelebA and Waterbirds in the folder layouts in which they are published."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cct.core.errors import InputError
from cct.data.data_kind import DataKind
from cct.data.layout import DataFile, Layout
from cct.data.modalities.images import FILE_COLUMN
from cct.data.split_names import NUMBERED_SPLITS
from cct.data.tables.files import first_bytes, open_text
from cct.data.tables.formats import located
from cct.data.tables.grid import check_column_count
from cct.spec.schema import DataSpec

_CELEBA_IMAGES = "img_align_celeba"


def _spaced_lines(path: Path) -> list[tuple[int, list[str]]]:
    first_bytes(path)
    return [
        (n, line.split())
        for n, line in enumerate(open_text(DataFile(path), "latin-1"), 1)
        if line.strip()
    ]


def read_celeba(root: Path, layout: Layout) -> pd.DataFrame:
    if not (root / _CELEBA_IMAGES).is_dir():
        archive = root if root.is_file() else root / f"{_CELEBA_IMAGES}.zip"
        if archive.is_file():
            first_bytes(archive)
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
    check_column_count(len(names), attributes)
    for number, cells in lines[2:]:
        if len(cells) != len(names):
            raise InputError(
                f"{attributes}, line {number} has {len(cells) - 1} values, not {len(names) - 1}. "
                "Download it again."
            )
    frame = pd.DataFrame([cells for _, cells in lines[2:]], [n for n, _ in lines[2:]], names)
    partition = root / "list_eval_partition.txt"
    if partition.exists():
        frame["split"] = frame[names[0]].map(
            {cells[0]: cells[-1] for _, cells in _spaced_lines(partition)}
        )
    # One common download nests the folder inside another of the same name.
    nested = (root / _CELEBA_IMAGES / _CELEBA_IMAGES).is_dir()
    folder = f"{_CELEBA_IMAGES}/{_CELEBA_IMAGES}/" if nested else f"{_CELEBA_IMAGES}/"
    frame[names[0]] = folder + frame[names[0]]
    return located(frame, f"{attributes}, line")


class _Published(DataKind):
    def has_split_column(self, data: DataSpec) -> bool:
        return True


class CelebA(_Published):
    def presets(self, data: DataSpec) -> dict[str, Any]:
        return {"input": FILE_COLUMN, "split_values": NUMBERED_SPLITS}

    def recognises(self, folder: Path) -> bool:
        return any(folder.glob("list_attr_celeba*")) or any(folder.glob(f"{_CELEBA_IMAGES}*"))

    def read_rows(self, file: DataFile, layout: Layout) -> pd.DataFrame:
        if file.path.exists() and (file.path.suffix == ".zip" or self.recognises(file.path)):
            return read_celeba(file.path, layout)
        return super().read_rows(file, layout)


class Waterbirds(_Published):
    def presets(self, data: DataSpec) -> dict[str, Any]:
        return {"target": "y", "input": "img_filename", "split_values": NUMBERED_SPLITS}

    def recognises(self, folder: Path) -> bool:
        metadata = folder / "metadata.csv"
        return metadata.is_file() and b"img_filename" in metadata.read_bytes()[:512]

    def table_of(self, file: DataFile) -> DataFile:
        metadata = file.path / "metadata.csv"
        return replace(file, path=metadata) if metadata.exists() else file
