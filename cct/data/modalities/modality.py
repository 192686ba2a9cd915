"""The base classes for a modality, which is a type of input such as tables or images."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from cct.core.labels import Codes
from cct.data.hashes import short_hash
from cct.data.layout import DataFile, Layout, find_column, require_column
from cct.data.tables.dialect import ColumnType
from cct.data.tables.shards import read_tables
from cct.storage.storable import Storable

Inputs: TypeAlias = pd.DataFrame | NDArray[Any]
"""Inputs are a table's input columns, or an array with one text, image or vector per row."""
ColumnTypes = Mapping[str, ColumnType]
SAMPLED_CELLS = 200
"""This many cells are inspected to guess what a column holds. More would only be slower."""
SAMPLE_ROWS = 200
"""An exported model is checked on this many random rows, so that 1% of them is still two rows."""


def take(inputs: Inputs, rows: slice | NDArray[Any]) -> Inputs:
    return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[rows]


class Encoder(Storable):
    """Turns a batch of raw inputs into a fixed-shape tensor, which specs call the `input` layer."""

    def read(self, inputs: Any) -> Any:
        """Validates a batch and opens its files. The encoder and the backbone share the result."""
        return inputs

    def forward(self, items: Any) -> Tensor:
        raise NotImplementedError

    def sample(self) -> Any:
        """Makes a batch of synthetic inputs, for tracing and checking an export."""
        raise NotImplementedError

    def from_table(self, frame: pd.DataFrame, column: str) -> Any:
        """Extracts the model's inputs from a table that has the training data's columns."""
        return list(frame[require_column(frame, column, "The model reads one column of a table")])

    def order(self, inputs: Inputs) -> Codes:
        """Returns the row order that makes batching most efficient."""
        return np.arange(len(inputs))

    def portable(self, batch: Inputs) -> Inputs:
        """Replaces file paths in a batch by their contents, so another machine can read it."""
        return batch

    def unfamiliar(self, inputs: Any) -> dict[str, str]:
        """Returns a warning for each column whose values are unlike those seen in training."""
        return {}

    def category_blocks(self) -> tuple[tuple[int, int], ...]:
        """Returns the start and stop of each one-hot block in an encoded row."""
        return ()

    def nearest_rows(self, vectors: Tensor) -> pd.DataFrame | None:
        """Decodes vectors back into the closest table rows. Returns None for other data."""
        return None


class Modality:
    """The base class for reading one type of input: tables, texts, images or vectors.

    A table's inputs span many columns, and every other type's come from one input column.
    """

    name: str
    default_source = "identity"
    batch_size = 8192
    """Sets the default rows per forward pass. Larger inputs get smaller batches, to save memory."""
    reads_every_column = False
    has_pictures = False
    """Is true if the inputs are images, which a report can show."""
    allows_empty_rows = False
    takes_pairs = False

    def suits(self, cells: pd.Series) -> bool:
        """Tells whether these cells look like this type of input."""
        return False

    def outweighs_a_table(self, cells: pd.Series) -> bool:
        """Tells whether this column is likely the model's input, even beside many numeric ones."""
        return True

    def candidates(self, frame: pd.DataFrame, taken: Sequence[str]) -> list[str]:
        """Names the columns that could hold the inputs."""
        return [
            str(name)
            for name, column in frame.head(SAMPLED_CELLS).items()
            if find_column(taken, str(name)) is None
            and column.count()
            and self.suits(column.dropna())
        ]

    def source_for(self, train: Inputs) -> str:
        """Names the feature extractor to use if the spec names none."""
        return self.default_source

    def read_rows(self, file: DataFile, layout: Layout) -> pd.DataFrame:
        return read_tables(file, layout)

    def located(self, cells: pd.Series, file: DataFile, layout: Layout) -> pd.Series:
        """Resolves any relative file paths in the input column."""
        return cells

    def inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        raise NotImplementedError

    def new_inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        """Extracts the inputs from a file that an exported model is applied to."""
        return self.inputs(frame, layout, types)

    def hashes(self, inputs: Inputs, frame: pd.DataFrame, layout: Layout) -> NDArray[np.uint64]:
        """Hashes each row's content, to find duplicate rows and detect changed data."""
        return np.array([short_hash(row.tobytes()) for row in inputs], dtype=np.uint64)

    def warnings(self, inputs: Inputs, layout: Layout) -> list[str]:
        return []

    def encoder(
        self, train: Inputs, layout: Layout, types: ColumnTypes, side: int | None
    ) -> Encoder:
        """Fits an encoder to the training inputs. `side` is the image size in the spec."""
        raise NotImplementedError

    def examples(
        self, inputs: Inputs, codes: Codes, typical: list[list[int]]
    ) -> list[dict[str, Any]]:
        """Returns the examples that the HTML report shows for each value of a discovered concept.

        `typical` lists the most typical rows of each value.
        """
        return [{} for _ in typical]
