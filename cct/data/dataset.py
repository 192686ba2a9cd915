"""The data set that a sweep works on: its splits, their labels, and how they were read."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cct.core.labels import Codes, Concept, Labels, Schema
from cct.data.codes import Coding, read_columns
from cct.data.hashes import digest, labels_digest
from cct.data.kinds import kind_of
from cct.data.layout import Layout, find_column
from cct.data.modalities.modality import Inputs, Modality, take
from cct.data.tables.dialect import ColumnType


@dataclass(frozen=True)
class Split:
    inputs: Inputs
    labels: Labels
    row_hashes: NDArray[np.uint64]
    """Holds a hash of each row's input, to detect duplicates and changed data."""
    places: pd.MultiIndex
    """Holds the file that each row came from, and the row's position there, from 0."""

    def take(self, chosen: NDArray[np.bool_]) -> "Split":
        return Split(
            take(self.inputs, chosen),
            self.labels.take(chosen),
            self.row_hashes[chosen],
            self.places[chosen],
        )


@dataclass(frozen=True)
class SourceRows:
    """Holds the rows that are set aside to train the feature extractor."""

    inputs: Inputs
    row_hashes: NDArray[np.uint64]
    labels: dict[str, Codes]


@dataclass(frozen=True, kw_only=True)
class Codebook:
    """Records all that is needed to read new rows as the training rows were read."""

    layout: Layout
    schema: Schema
    target: Coding
    concepts: dict[str, Coding]
    input_columns: dict[str, ColumnType]
    """Maps each input column of a table to its type. Other kinds of data have none."""

    @property
    def modality(self) -> Modality:
        return kind_of(self.layout.kind).modality

    def read_concept(self, name: str, frame: pd.DataFrame) -> Codes | None:
        """Encodes a concept's labels, or returns None if `frame` lacks its columns."""
        coding = self.concepts[name]
        found = {find_column(frame.columns, column): column for column in coding.columns}
        if None in found:
            return None
        columns = frame[list(found)].rename(columns=found)
        read = read_columns(columns, coding.columns, self.layout.dialect, one_of=coding.one_of)
        return read.recoded(coding.keys)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Codebook":
        schema = stored["schema"]
        concepts = [Concept(**{**c, "values": tuple(c["values"])}) for c in schema["concepts"]]
        return cls(
            layout=Layout.from_json(stored["layout"]),
            schema=Schema(
                **schema | {"classes": tuple(schema["classes"]), "concepts": tuple(concepts)}
            ),
            target=Coding(**stored["target"]),
            concepts={name: Coding(**coding) for name, coding in stored["concepts"].items()},
            input_columns=stored["input_columns"],
        )


@dataclass(frozen=True)
class Dataset:
    codebook: Codebook
    splits: dict[str, Split]
    warnings: list[str]
    account: list[str]
    """Tells the user which files and columns were read."""
    settled: dict[str, Any]
    """Holds the spec's `data` and `concepts`, with the values inferred from the data filled in."""
    source_rows: SourceRows | None = None
    carved: tuple[str, ...] = ()
    """Names the splits that were taken from the training rows, and so share their bias."""

    @property
    def schema(self) -> Schema:
        return self.codebook.schema

    def digests(self) -> dict[str, str]:
        return {
            name: f"{digest(split.row_hashes)}-{labels_digest(split.labels)}"
            for name, split in self.splits.items()
        }

    def only(self, names: Collection[str]) -> "Dataset":
        """Return the data set without any other concepts than these."""

        def kept(by_name: dict[str, Any]) -> dict[str, Any]:
            return {name: each for name, each in by_name.items() if name in names}

        splits = {
            part: replace(split, labels=replace(split.labels, concepts=kept(split.labels.concepts)))
            for part, split in self.splits.items()
        }
        concepts, schema = kept(self.codebook.concepts), self.schema.only(names)
        codebook = replace(self.codebook, schema=schema, concepts=concepts)
        return replace(self, splits=splits, codebook=codebook)

    def without_inputs(self) -> "Dataset":
        nothing = np.empty(0)
        return replace(
            self,
            splits={name: replace(split, inputs=nothing) for name, split in self.splits.items()},
            source_rows=self.source_rows and replace(self.source_rows, inputs=nothing),
        )
