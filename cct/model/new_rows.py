"""Reading the rows that an exported model is applied to, whole or in pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import pandas as pd

from cct.core.errors import InputError, listing
from cct.data.kinds import kind_of
from cct.data.layout import DataFile, find_column, require_column
from cct.data.modalities.image_folders import is_image_folder
from cct.data.modalities.modality import ColumnTypes, Inputs
from cct.data.modalities.table import TableEncoder
from cct.data.tables.dialect import TYPED
from cct.data.tables.shards import is_collection, read_in_pieces, table_files
from cct.data.tables.sheets import check_calculated
from cct.model.exported import Model
from cct.model.load import AnyModel

READ_WHOLE_BYTES = 2**20


@dataclass(frozen=True)
class NewRows:
    frame: pd.DataFrame
    inputs: Inputs
    warnings: dict[str, str]
    """By what each is about."""


def _types(model: AnyModel) -> ColumnTypes:
    return model.codebook.input_columns if isinstance(model, Model) else {}


def _needed(model: AnyModel) -> list[str]:
    return list(_types(model)) or model.layout.inputs


def _respelled(model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    """A text file's categories and labels, spelled as in the typed table that trained the model."""
    codebook, known = model.codebook, dict[str, list[str]]()
    if isinstance(encoder := model.encoder, TableEncoder):
        known = {
            n: each["categories"] for n, each in encoder.columns.items() if "categories" in each
        }
    for coding in (codebook.target, *codebook.concepts.values()):
        for name, keys in coding.keys_by_column().items():
            known[name] = [*known.get(name, ()), *keys]
    dialect, frame = codebook.layout.dialect, frame.copy(deep=False)
    for name, keys in known.items():
        if (column := find_column(frame.columns, name)) is not None:
            frame[column] = dialect.respelled(frame[column], set(keys))
    return frame


def _checked(model: AnyModel, frame: pd.DataFrame, file: DataFile, *, is_last: bool) -> NewRows:
    layout, types, needed, path = model.layout, _types(model), _needed(model), file.path
    kind, warnings = kind_of(layout.kind), {each: each for each in file.warnings}
    lacks = f"{path} lacks a column that the model reads"
    frame = frame.rename(columns={require_column(frame, name, lacks): name for name in needed})
    check_calculated(frame, needed)
    if blank := frame.attrs.get("blank_lines"):
        warnings["blank lines"] = (
            f'{path} has {blank:,} blank lines, which are no rows. Write an empty cell as "".'
        )
    is_empty = frame.isna().all(axis="columns").to_numpy()
    if is_last and not kind.modality.allows_empty_rows and not is_empty.all():
        frame = frame[: len(frame) - is_empty[::-1].argmin()]  # Spreadsheets leave such rows.
    elif is_empty.any():
        warnings["empty rows"] = (
            f"{path} has empty rows ({is_empty.sum():,}). Each gets a prediction all the same."
        )
    if isinstance(model, Model) and layout.dialect.as_typed and not frame.attrs.get(TYPED):
        frame = _respelled(model, frame)
    used = frame[needed]
    if layout.input is not None:
        used = used.assign(**{layout.input: kind.located(used[layout.input], file, layout)})
    inputs = kind.modality.new_inputs(used, layout, types)
    empty = [name for name in types if pd.isna(inputs[name]).all()]
    if empty and len(inputs) > 1:
        warnings["empty columns"] = f"{path} has no value at all in {listing(map(repr, empty))}."
    if isinstance(model, Model):
        found = model.source.encoder.unfamiliar(inputs)
        warnings |= {f"column {name}": warning for name, warning in found.items()}
    return NewRows(frame, inputs, warnings)


def read_new_rows(
    model: AnyModel, path: Path, root: Path | None, labels: Path | None = None, *, with_target: bool
) -> NewRows:
    """Without the target, the rows are kept in step with the file's, empty ones included."""
    layout = model.layout
    expected = [*_needed(model), *[layout.target] * (with_target and bool(layout.target))]
    file = DataFile(path, expected, labels, root, every_row=not with_target)
    return _checked(model, kind_of(layout.kind).read_rows(file, layout), file, is_last=True)


def is_large(model: AnyModel, path: Path) -> bool:
    """Whether `path` holds tables that are worth reading in pieces."""
    if kind_of(model.layout.kind).modality.has_pictures and is_image_folder(path):
        return False
    files = table_files(path) if is_collection(path) else [path]
    return sum(each.stat().st_size for each in files if each.is_file()) > READ_WHOLE_BYTES


def new_rows_in_pieces(model: AnyModel, path: Path, root: Path | None) -> Iterator[NewRows]:
    """An `InputError` may only mean that the file has to be read whole."""
    file, conventions = DataFile(path, _needed(model), None, root, every_row=True), None
    for frame, following in pairwise(chain(read_in_pieces(file, model.layout), [None])):
        assert frame is not None
        piece = _checked(model, frame, file, is_last=following is None)
        own = model.layout.dialect.conventions(piece.frame[list(_types(model))])
        # What settles a decimal mark or a date's order in one piece holds for all of them.
        if (conventions := conventions or own) != own:
            raise InputError(f"{path} does not show the same conventions in all of its pieces.")
        yield piece
