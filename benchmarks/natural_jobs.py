"""The jobs on natural data: their files, and the specs that `cct init` drafts for them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from cct.spec.loader import load_spec
from cct.workflows.new_head.planning.draft import draft_spec

Spec = dict[str, Any]
STYLE_OF = {"dog": "art_painting", "elephant": "cartoon", "person": "photo", "horse": "sketch"}
PACS_ROWS = {"test": 60, "validation": 15, "train": 5}
"""Of each class in each style. Training has `TIED_ROWS` in the class's own style: 95%."""
TIED_ROWS = 285
FACE_ROWS = {"train": 2000, "representative": 2000, "validation": 1000, "test": 5000}


def _drafted(path: Path, target: str | None, concept: str, goal: str, **data: Any) -> Spec:
    given = {f"data.{key}": value for key, value in data.items()}
    return yaml.safe_load(draft_spec(path, target, [concept], given, goal))


def _seeded(spec: Spec, seed: int) -> Spec:
    spec["data"]["seed"] = spec["search"]["seed"] = seed
    return spec


def adult(data: Path, goal: str, seed: int) -> Spec:
    columns, test = load_spec("adult").data.columns, str(data / "adult" / "adult.test")
    train = data / "adult" / "adult.data"
    return _seeded(
        _drafted(train, "income", "sex", goal, columns=columns, test=test, drop=["fnlwgt"]), seed
    )


def crime(data: Path, gap: float, seed: int) -> Spec:
    path, names = data / "crime" / "communities.csv", ["state", "communityname", "fold"]
    spec = _drafted(path, "ViolentCrimesPerPop", "Black", "parity", drop=names)
    return _seeded(spec | {"constraints": {"dp_gap": {"max": gap}}}, seed)


def pacs(data: Path, folder: Path, seed: int) -> Spec:
    """One file with a split column. Validation and test are balanced."""
    table = pq.read_table(data / "pacs")
    classes = yaml.safe_load(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]
    frame = table.drop_columns("image").to_pandas().sample(frac=1, random_state=seed)
    frame["label"] = np.array(classes["names"])[frame["label"]]
    parts = []
    for (name, style), group in frame[frame["label"].isin(STYLE_OF)].groupby(["label", "style"]):
        rows = PACS_ROWS | ({"train": TIED_ROWS} if STYLE_OF[name] == style else {})
        splits = np.repeat(list(rows), list(rows.values()))
        parts.append(group[: len(splits)].assign(split=splits))
    chosen = pd.concat(parts).sample(frac=1, random_state=seed)
    columns = {name: chosen[name].tolist() for name in ("label", "style", "split")}
    path = folder / f"pacs{seed}.parquet"
    pq.write_table(
        pa.table({"image": table["image"].take(chosen.index.to_numpy()), **columns}), path
    )
    source = {"name": "timm:resnet18.a1_in1k", "image_size": 112}
    return _seeded(_drafted(path, "label", "style", "robustness") | {"source": source}, seed)


def faces(data: Path, folder: Path, seed: int) -> tuple[Spec, dict[str, np.ndarray]]:
    """The sweep's file holds gender alone. Also returns the test rows, with every label."""
    arrays = dict(np.load(data / "faces" / "dinov2-small.npz"))
    splits = np.repeat(list(FACE_ROWS), list(FACE_ROWS.values()))
    splits = np.random.default_rng(seed).permutation(splits)
    path = folder / f"faces{seed}.npz"
    np.savez(path, features=arrays["features"], gender=arrays["gender"], split=splits)
    tested = {name: each[splits == "test"] for name, each in arrays.items()}
    return _seeded(_drafted(path, None, "gender", "erasure"), seed), tested
