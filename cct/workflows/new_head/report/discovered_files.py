"""Writing each discovered concept's examples and model-made labels into `discovered/`."""

from pathlib import Path
from typing import Any

import pyarrow as pa
from torch import Tensor

from cct.data.dataset import Dataset, Split
from cct.data.modalities.modality import Modality
from cct.nn.standardiser import as_float
from cct.records.folder import DISCOVERED
from cct.records.journal import read_versioned
from cct.records.outputs import Outputs
from cct.records.results import DISCOVERED_FORMAT, DISCOVERED_INDEX
from cct.records.trial_table import parquet_bytes
from cct.report.pictures import encoded_png
from cct.storage.atomic import json_bytes
from cct.workflows.new_head.planning.problem import GATE_SPLIT
from cct.workflows.new_head.report.edit_pictures import png_bytes, sheet

LABELS_FILE = "labels.parquet"
MODEL_LABELLED = "model_labelled/"


def _values(
    name: str, typical: list[list[int]], split: Split, modality: Modality
) -> list[dict[str, Any]]:
    codes = split.labels.concepts[name]
    examples = modality.examples(split.inputs, codes, typical)
    return [
        {
            "share": float((codes == value).mean()),
            "rows": split.places[rows].tolist(),
            **examples[value],
        }
        for value, rows in enumerate(typical)
    ]


def _image_column(dataset: Dataset, split: Split) -> dict[str, pa.Array]:
    """Return each row's image file. Images that are stored in a table or an array have none."""
    if dataset.codebook.modality.name != "images":
        return {}
    files = [each if isinstance(each, str) else None for each in split.inputs]
    return {"image": pa.array(files, pa.string())}


def _labels(dataset: Dataset, names: list[str]) -> pa.Table:
    parts = [
        pa.table(
            {
                "file": pa.array(split.places.get_level_values(0).tolist(), pa.string()),
                "row": split.places.get_level_values(1).to_numpy(),
                **_image_column(dataset, split),
                "split": ["validation" if part == GATE_SPLIT else part] * len(split.labels),
                **{MODEL_LABELLED + name: split.labels.concepts[name] for name in names},
            }
        )
        for part, split in dataset.splits.items()
    ]
    about = {"cct_format": str(DISCOVERED_FORMAT), "labelled_by": "model"}
    whole = pa.concat_tables(parts).sort_by([("file", "ascending"), ("row", "ascending")])
    return whole.replace_schema_metadata(about)


def write_discoveries(
    discovered: dict[str, dict[str, Any]], dataset: Dataset, inputs: Tensor, outputs: Outputs
) -> None:
    """Write each discovered concept's examples and labels.

    `inputs` holds the encoded inputs of the split that edits are fitted on.
    """
    modality = dataset.codebook.modality
    described = {}
    for number, (name, found) in enumerate(discovered.items(), 1):
        picture = f"{number}.png" if modality.has_pictures else None
        if picture:
            rows = {f"value {v}": as_float(inputs[r]) for v, r in enumerate(found["typical"])}
            outputs.write(f"{DISCOVERED}/{picture}", png_bytes(sheet(rows)))
        described[name] = {
            **{key: each for key, each in found.items() if key not in ("codes", "typical")},
            "picture": picture,
            "values": _values(name, found["typical"], dataset.splits["representative"], modality),
        }
    outputs.write(f"{DISCOVERED}/{LABELS_FILE}", parquet_bytes(_labels(dataset, list(discovered))))
    index = {"format": DISCOVERED_FORMAT, "concepts": described}
    outputs.write(f"{DISCOVERED}/{DISCOVERED_INDEX}", json_bytes(index))


def read_discoveries(folder: Path) -> dict[str, Any]:
    if not (folder / DISCOVERED_INDEX).exists():
        return {}
    index = read_versioned(folder / DISCOVERED_INDEX, DISCOVERED_FORMAT, "concepts")
    return {
        name: each
        | {"encoded": each["picture"] and encoded_png(folder / Path(each["picture"]).name)}
        for name, each in index["concepts"].items()
    }
