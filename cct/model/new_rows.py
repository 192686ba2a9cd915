"""Reading and checking the rows that an exported model is applied to."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cct.core.console import warn
from cct.core.errors import listing
from cct.data.kinds import kind_of
from cct.data.layout import DataFile, find_column, require_column
from cct.data.modalities.modality import ColumnTypes, Inputs
from cct.data.modalities.table import TableEncoder
from cct.data.tables.dialect import TYPED
from cct.data.tables.sheets import check_calculated
from cct.model.exported import Model
from cct.model.load import AnyModel


@dataclass(frozen=True)
class NewRows:
    frame: pd.DataFrame
    inputs: Inputs


def _types(model: AnyModel) -> ColumnTypes:
    return model.codebook.input_columns if isinstance(model, Model) else {}


def _needed(model: AnyModel) -> list[str]:
    return list(_types(model)) or model.layout.inputs


def _respelled(model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    """Rewrites categories that were read as text to the spelling they had in the training data."""
    codebook, known = model.codebook, dict[str, list[str]]()
    encoder = model.encoder
    if isinstance(encoder, TableEncoder):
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


def _without_trailing_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Drops the empty rows that spreadsheets leave below a table."""
    is_empty = frame.isna().all(axis="columns").to_numpy()
    return frame[: len(frame) - is_empty[::-1].argmin()]


def read_new_rows(
    model: AnyModel, path: Path, root: Path | None, labels: Path | None = None, *, with_target: bool
) -> NewRows:
    """Reads a file as the model's training data was read, and prints warnings about its rows.

    Without `with_target`, empty rows are kept, so that predictions line up with the file's rows.
    """
    layout, types, needed = model.layout, _types(model), _needed(model)
    kind = kind_of(layout.kind)
    expected = [*needed, layout.target] if with_target and layout.target else needed
    file = DataFile(path, expected, labels, root, every_row=not with_target)
    frame, warnings = kind.read_rows(file, layout), file.warnings
    lacks = f"{path} lacks a column that the model reads"
    frame = frame.rename(columns={require_column(frame, name, lacks): name for name in needed})
    check_calculated(frame, needed)
    if blank := frame.attrs.get("blank_lines"):
        warnings.append(
            f'{path} has {blank:,} blank lines, which are no rows. Write an empty cell as "".'
        )
    if not kind.modality.allows_empty_rows:
        frame = _without_trailing_empty_rows(frame)
    if empty_rows := frame.isna().all(axis="columns").sum():
        warnings.append(
            f"{path} has empty rows ({empty_rows:,}). Each gets a prediction all the same."
        )
    if isinstance(model, Model) and layout.dialect.as_typed and not frame.attrs.get(TYPED):
        frame = _respelled(model, frame)
    used = frame[needed]
    if layout.input is not None:
        used = used.assign(**{layout.input: kind.located(used[layout.input], file, layout)})
    inputs = kind.modality.new_inputs(used, layout, types)
    empty_columns = [name for name in types if pd.isna(inputs[name]).all()]
    if empty_columns and len(inputs) > 1:
        warnings.append(f"{path} has no value at all in {listing(map(repr, empty_columns))}.")
    if isinstance(model, Model):
        warnings.extend(model.source.encoder.unfamiliar(inputs).values())
    for warning in dict.fromkeys(warnings):
        warn(warning)
    return NewRows(frame, inputs)
