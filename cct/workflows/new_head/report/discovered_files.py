"""Writing each discovered concept's examples and model-made labels into `discovered/`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps
from torch import Tensor

from cct.data.dataset import Dataset, Split
from cct.data.modalities.modality import Encoder, Modality
from cct.data.modalities.text import LONGEST_TEXT
from cct.data.variants.places import texts_of
from cct.nn.standardiser import as_float
from cct.records.folder import DISCOVERED
from cct.records.journal import read_versioned
from cct.records.outputs import Outputs
from cct.records.results import DISCOVERED_FORMAT, DISCOVERED_INDEX
from cct.records.trial_table import parquet_bytes
from cct.report.pictures import EXAMPLE_SIDE, encoded_png
from cct.storage.atomic import json_bytes
from cct.workflows.new_head.planning.problem import GATE_SPLIT
from cct.workflows.new_head.planning.shared_shortcut import Pool
from cct.workflows.new_head.report.edit_pictures import png_bytes, sheet

LABELS_FILE = "labels.parquet"
MODEL_LABELLED = "model_labelled/"

SHOWN_ROWS = 6
"""Each side of a shortcut is shown by this many rows of each class, drawn at random."""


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


def _contact_sheet(images: list[Image.Image]) -> bytes:
    across = SHOWN_ROWS // 2
    page = Image.new(
        "RGB", (across * EXAMPLE_SIDE, -(-len(images) // across) * EXAMPLE_SIDE), "white"
    )
    for number, image in enumerate(images):
        corner = (number % across * EXAMPLE_SIDE, number // across * EXAMPLE_SIDE)
        page.paste(ImageOps.pad(image, (EXAMPLE_SIDE - 4,) * 2, color="white"), corner)
    return png_bytes(page)


def _by_class(
    name: str, found: dict[str, Any], dataset: Dataset, encoder: Encoder, outputs: Outputs
) -> Iterator[dict[str, Any]]:
    """Show each class's rows that follow a shared shortcut, and those that break it."""
    pool, modality = Pool(dataset), dataset.codebook.modality.name
    target, said = pool.labels.target, found.get("by_class")
    is_usual = pool.labels.concepts[name] == target
    for code, value in enumerate(dataset.schema.classes):
        sides = []
        for side, chosen in enumerate((is_usual, ~is_usual)):
            own = pool.rows[chosen & (target == code)]
            rows = np.random.default_rng(0).permutation(own)[:SHOWN_ROWS]
            places = [dataset.splits[part].places[n] for part, n in map(pool.place, rows.tolist())]
            shown = {"count": len(own), "rows": [[file, int(n)] for file, n in places]}
            shown |= {"picture": None, "texts": []}
            items = (encoder.read(each)[0] for each in pool.inputs(rows))
            if modality == "images" and len(rows):
                shown["picture"] = f"class-{code + 1}-{side + 1}.png"
                outputs.write(f"{DISCOVERED}/{shown['picture']}", _contact_sheet(list(items)))
            elif modality == "text":
                shown["texts"] = [" / ".join(texts_of(each))[:LONGEST_TEXT] for each in items]
            sides.append(shown)
        yield {"class": value, "description": said and said[code], "sides": sides}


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
    discovered: dict[str, dict[str, Any]],
    dataset: Dataset,
    inputs: Tensor,
    outputs: Outputs,
    encoder: Encoder,
) -> None:
    """Write each discovered concept's examples and labels.

    `inputs` holds the encoded inputs of the split that edits are fitted on.
    """
    modality = dataset.codebook.modality
    described = {}
    for number, (name, found) in enumerate(discovered.items(), 1):
        if found.get("is_shared"):
            classes = list(_by_class(name, found, dataset, encoder, outputs))
            evidence = {key: each for key, each in found.items() if key != "codes"}
            described[name] = evidence | {"picture": None, "classes": classes}
            continue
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
    for concept in index["concepts"].values():
        sides = (side for each in concept.get("classes", ()) for side in each["sides"])
        for each in (concept, *sides):
            each["encoded"] = each["picture"] and encoded_png(folder / Path(each["picture"]).name)
    return dict(index["concepts"])
