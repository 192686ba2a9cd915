"""The base class for the values of `data.kind`, such as `table`, `images` or `celeba`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cct.core.errors import InputError
from cct.data.layout import DataFile, Layout
from cct.data.modalities.image_folders import is_image_folder
from cct.data.modalities.images import FILE_COLUMN
from cct.data.modalities.modality import Modality
from cct.spec.schema import DataSpec, PaintingSpec


@dataclass(frozen=True)
class DataKind:
    """Says which type of input a data set has and where its rows come from.

    The base class reads the user's files. Built-in data sets override some of its methods.
    """

    modality: Modality

    @property
    def batch_size(self) -> int:
        return self.modality.batch_size

    def check(self, data: DataSpec) -> None:
        """Refuses keys under `data` that do not apply to this kind of data."""
        self._check_paths(data)
        if data.painting != PaintingSpec() or data.download:
            raise InputError(
                "data: `painting` and `download` are for mnist and emnist. Remove them."
            )

    def _check_paths(self, data: DataSpec) -> None:
        if data.path is None and data.train is None:
            raise InputError(
                "data: no data is named. Give `path`, or `train` and any other splits."
            )

    def presets(self, data: DataSpec) -> dict[str, Any]:
        """Returns defaults for the keys under `data` that the user leaves out."""
        is_folder = self.modality.has_pictures and is_image_folder(
            Path(str(data.path or data.train))
        )
        return {"target": "class", "input": FILE_COLUMN} if is_folder else {}

    def recognises(self, folder: Path) -> bool:
        """Tells whether a folder has the layout in which this data set is published."""
        return False

    def has_split_column(self, data: DataSpec) -> bool:
        """Tells whether a column called `split` gives the splits even if the spec omits it."""
        return self.modality.has_pictures and is_image_folder(Path(str(data.path)))

    def source_label(self, data: DataSpec) -> str | None:
        """Names the column that the feature extractor is trained on, if not the target."""
        return None

    def generate(self, data: DataSpec, *, with_source: bool) -> pd.DataFrame | None:
        """Returns all rows of a data set that cct generates, or None for one that is read."""
        return None

    def table_of(self, file: DataFile) -> DataFile:
        """Returns the file that lists the rows, given the path that the user named."""
        return file

    def read_rows(self, file: DataFile, layout: Layout) -> pd.DataFrame:
        return self.modality.read_rows(self.table_of(file), layout)

    def located(self, cells: pd.Series, file: DataFile, layout: Layout) -> pd.Series:
        return self.modality.located(cells, self.table_of(file), layout)
