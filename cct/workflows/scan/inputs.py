"""Reads the ordinary inputs of a scan, as the sweep that mends its findings will read them."""

import io
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cct.core.errors import InputError
from cct.data.kinds import kind_of
from cct.data.layout import Layout
from cct.data.modalities.image_files import as_rgb, image_suffixes
from cct.data.modalities.image_folders import is_image_folder
from cct.data.modalities.text import is_plain_text
from cct.data.ordinary import read_ordinary
from cct.outputs import OUTPUTS
from cct.sources.whole.network import Network
from cct.spec.schema import Spec

PAIR_COLUMNS = ["first", "second"]


def _image_cell(item: Any) -> bytes:
    if not isinstance(item, Image.Image):
        if not Path(item).is_file():
            raise InputError(f"data: there is no image {item}. Correct its path.")
        return Path(item).read_bytes()
    encoded = io.BytesIO()
    as_rgb(item, None).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def _is_an_image(item: Any) -> bool:
    is_a_path = (
        isinstance(item, str | os.PathLike) and Path(item).suffix.lower() in image_suffixes()
    )
    return is_a_path or isinstance(item, Image.Image)


def _as_table(data: Iterable[Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    if isinstance(data, pd.DataFrame):
        return data, {}
    rows = list(data)
    if rows and all(map(_is_an_image, rows)):
        cells = list(map(_image_cell, rows))
        return pd.DataFrame({"image": cells}), {"kind": "images", "input": "image"}
    if rows and all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        return pd.DataFrame(rows, columns=PAIR_COLUMNS), {"kind": "text", "input": PAIR_COLUMNS}
    if rows and all(isinstance(row, str) for row in rows):
        return pd.DataFrame({"text": rows}), {"kind": "text", "input": "text"}
    raise InputError(
        "data: give a file, a DataFrame, or a list that holds only texts, only pairs of texts, "
        "or only PIL images or their paths."
    )


def data_section(data: Any, copy: Path) -> dict[str, Any]:
    """Return a spec's `data` for a path, or for inputs in memory, which are written to `copy`."""
    if isinstance(data, str | os.PathLike):
        return {"path": os.fspath(data)}
    table, keys = _as_table(data)
    table.to_parquet(copy, index=False)
    return {"path": str(copy), **keys}


def evident_modality(spec: Spec) -> str | None:
    """Name the kind of input, if the spec or the form of its path shows it."""
    if "kind" in spec.data.model_fields_set:
        return kind_of(spec.data.kind).modality.name
    path = Path(str(spec.data.path))
    if is_plain_text(path):
        return "text"
    return "images" if is_image_folder(path) else None


@dataclass(frozen=True)
class ScannedInputs:
    rows: list[Any]
    """The inputs in a random order, starting with those that a sweep holds out of its fits."""
    labels: np.ndarray
    read: Callable[[Any], Any]
    """Opens one row, as a text, a pair of texts or a PIL image."""
    layout: Layout
    count: int
    """The number of inputs that the data holds."""
    warnings: list[str]


def read_inputs(spec: Spec, network: Network) -> ScannedInputs:
    modality = kind_of(spec.data.kind).modality
    usual = network.output.defaults(modality.name, len(network.classes)).rows
    limits: dict[Any, int] = dict(usual) | spec.data.rows
    is_scorer = network.output is OUTPUTS["score"]
    found = read_ordinary(
        spec, network.classes, network.class_names(), limits, may_be_a_pair=is_scorer
    )
    rng, rows, labels = np.random.default_rng(spec.data.seed), [], []
    for split in reversed(found.splits.values()):
        # Copies of one input are no further evidence.
        order = rng.permutation(np.unique(split.hashes, return_index=True)[1])
        rows += [split.inputs[n] for n in order]
        labels.append(split.labels[order])
    encoder = modality.encoder(found.splits["train"].inputs, found.layout, {}, None)
    return ScannedInputs(
        rows=rows,
        labels=np.concatenate(labels),
        read=lambda row: encoder.read([row])[0],
        layout=found.layout,
        count=found.rows_read,
        warnings=found.warnings,
    )
