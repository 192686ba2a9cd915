"""What a person needs to name a discovered concept or veto it, and its labels as columns."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from cct.analysis.pictures import sheet
from cct.atomic import replacing, write_json
from cct.data.dataset import Dataset, Split
from cct.data.reading import IMAGE_KINDS
from cct.labels import Codes
from cct.planning.problem import GATE_SPLIT
from cct.records.folder import DISCOVERED, Folder
from cct.records.table import write_parquet
from cct.results import DISCOVERED_FORMAT, DISCOVERED_INDEX
from cct.scaling import as_float

LABELS_FILE = "labels.parquet"
MODEL_LABELLED = "model_labelled/"
TEXTS, WORDS, LONGEST_TEXT = 3, 8, 240
PRIOR_ROWS = 5


def telling_words(texts: Sequence[str], codes: Codes, values: int) -> list[list[str]]:
    """For each value, the words whose odds of being in a text rise most surely with it."""
    counts: list[Counter[str]] = [Counter() for _ in range(values)]
    for text, code in zip(texts, codes, strict=True):
        counts[code].update(set(re.findall(r"\w+", text.casefold())))
    everywhere, sizes = sum(counts, Counter()), np.bincount(codes, minlength=values)

    def surprise(word: str, value: int) -> float:
        inside, outside = counts[value][word], everywhere[word] - counts[value][word]
        table = np.array(
            [[inside, sizes[value] - inside], [outside, len(codes) - sizes[value] - outside]]
        )
        smoothed = table + PRIOR_ROWS * np.outer(table.sum(1), table.sum(0)) / len(codes) ** 2 + 0.5
        return float((np.log(smoothed) * [[1, -1], [-1, 1]]).sum() / (1 / smoothed).sum() ** 0.5)

    told = []
    for value in range(values):
        scores = {word: surprise(word, value) for word, _ in counts[value].most_common(2000)}
        told.append(
            [w for w in sorted(scores, key=lambda w: (-scores[w], w))[:WORDS] if scores[w] > 0]
        )
    return told


def _values(name: str, typical: list[list[int]], split: Split, kind: str) -> list[dict[str, Any]]:
    codes = split.labels.concepts[name]
    values: list[dict[str, Any]] = [
        {"share": float((codes == value).mean()), "rows": split.places[rows].tolist()}
        for value, rows in enumerate(typical)
    ]
    if kind == "text":
        texts = list(split.inputs)
        for value, rows, words in zip(
            values, typical, telling_words(texts, codes, len(values)), strict=True
        ):
            value |= {"words": words, "texts": [texts[row][:LONGEST_TEXT] for row in rows[:TEXTS]]}
    return values


def _labels(dataset: Dataset, names: list[str]) -> pa.Table:
    parts = [
        pa.table(
            {
                "file": pa.array(split.places.get_level_values(0).tolist(), pa.string()),
                "row": split.places.get_level_values(1).to_numpy(),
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
    discovered: dict[str, dict[str, Any]], dataset: Dataset, inputs: Tensor, folder: Folder
) -> None:
    """`inputs` is the representative split's layer `input`."""
    path, kind = folder.path / DISCOVERED, dataset.codebook.layout.kind
    described = {}
    for number, (name, found) in enumerate(discovered.items(), 1):
        picture = f"{number}.png" if kind in IMAGE_KINDS or kind == "digits" else None
        if picture:
            rows = {f"value {v}": as_float(inputs[r]) for v, r in enumerate(found["typical"])}
            with replacing(path / picture) as scratch:
                sheet(rows).save(scratch, "PNG")
        described[name] = {
            **{key: each for key, each in found.items() if key not in ("codes", "typical")},
            "picture": picture,
            "values": _values(name, found["typical"], dataset.splits["representative"], kind),
        }
    write_parquet(_labels(dataset, list(discovered)), path / LABELS_FILE)
    write_json(path / DISCOVERED_INDEX, {"format": DISCOVERED_FORMAT, "concepts": described})
    folder.publish(path)
