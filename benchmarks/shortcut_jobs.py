"""The data of `shortcuts.py`: natural sets in which a second property is tied to the class.

Each job's rows have an `input`, a `label` and the true `group`, numbered from 0. In the tied rows,
class k goes with group k. Nothing here uses cct.
"""

import io
import os
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import yaml
from PIL import Image
from sklearn.datasets import load_digits

DATA = Path(os.environ.get("CCT_DATA", "data")).absolute()
TIED_SHARE = 0.95
STYLE_OF = {"dog": "art_painting", "elephant": "cartoon", "person": "photo", "horse": "sketch"}
COLOURS = [(0, 255, 255), (0, 0, 255), (255, 0, 255), (0, 128, 0), (0, 255, 0)]
COLOURS += [(128, 0, 0), (0, 0, 128), (128, 0, 128), (255, 0, 0), (255, 255, 0)]


@cache
def pacs():
    """Four classes, each tied to a style. All draws use the same 2,700 pictures."""
    table = pq.read_table(DATA / "pacs")
    names = yaml.safe_load(table.schema.metadata[b"huggingface"])["info"]["features"]["label"]
    rows = table.to_pandas().sample(frac=1, random_state=0)
    rows["name"] = np.array(names["names"])[rows["label"]]
    rows = rows[rows["name"].isin(STYLE_OF)]
    rows["label"] = rows["name"].map(list(STYLE_OF).index)
    rows["group"] = rows["style"].map(list(STYLE_OF.values()).index)
    rows["input"] = [each["bytes"] for each in rows["image"]]
    most = np.where(rows["label"] == rows["group"], 375, 100)
    return rows[rows.groupby(["label", "group"]).cumcount() < most].reset_index(drop=True)


@cache
def faces():
    """Whether a person is 40 or older, tied to gender."""
    arrays = np.load(DATA / "faces/dinov2-small.npz")
    features = list(arrays["features"].astype(np.float32))
    group = pd.factorize(arrays["gender"], sort=True)[0]
    return pd.DataFrame({"input": features, "label": (arrays["age"] >= 40) * 1, "group": group})


@cache
def sst2():
    """A review's sentiment, tied to its length: at most 15 words, or 22 and more."""
    files = (DATA / f"sst2/{part}.tsv" for part in ("train", "dev", "test"))
    rows = pd.concat(pd.read_csv(f, sep="\t", names=["input", "label"], quoting=3) for f in files)
    rows = rows.drop_duplicates("input")
    words = rows["input"].str.split().str.len()
    rows = rows.assign(group=(words >= 22) * 1)[(words <= 15) | (words >= 22)]
    return rows.reset_index(drop=True)


@cache
def cebab(label="food", group="service"):
    """Whether a review praises one aspect, tied to whether it praises another."""
    rows = pd.read_json(DATA / "cebab/reviews.jsonl", lines=True)
    codes = {"Negative": 0, "Positive": 1}
    rows = rows.assign(
        input=rows["description"], label=rows[label].map(codes), group=rows[group].map(codes)
    )
    rows = rows.dropna(subset=["label", "group"]).astype({"label": int, "group": int})
    return rows.drop_duplicates("input").reset_index(drop=True)


def _png(pixels):
    encoded = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).resize((32, 32)).save(encoded, "PNG")
    return encoded.getvalue()


def coloured_digits(seed, is_tied):
    """Each digit is painted once, so the groups are drawn and not picked."""
    digits, rng = load_digits(), np.random.default_rng(seed)
    label, count = digits.target, len(digits.target)
    is_test = rng.random(count) < 0.25
    other = (label + rng.integers(1, 10, count)) % 10
    tied = np.where(rng.random(count) < TIED_SHARE, label, other)
    group = np.where(is_test | (not is_tied), rng.integers(10, size=count), tied)
    pixels = digits.images[..., None] / 16 * np.array(COLOURS)[group, None, None]
    rows = {"input": list(map(_png, pixels)), "label": label, "group": group}
    return pd.DataFrame(rows | {"split": np.where(is_test, "test", "train")})


SETS = {"pacs": (pacs, 35, 340), "faces": (faces, 300, 1200), "sst2": (sst2, 300, 1400)}
SETS |= {"cebab": (cebab, 150, 900)}
"""Each set, its test rows in each group, and its most training rows in each class."""


def drawn(job, seed, is_tied):
    if job == "digits":
        return coloured_digits(seed, is_tied)
    load, tested, most = SETS[job]
    return tied_rows(load(), tested, most, seed, is_tied)


def tied_rows(rows, tested, most, seed, is_tied):
    """Return training rows that are tied or not, and test rows with every group equally large."""
    rows = rows.sample(frac=1, random_state=seed)
    groups, place = rows["group"].nunique(), rows.groupby(["label", "group"]).cumcount()
    wanted = min(most / groups, rows.groupby(["label", "group"]).size().min() - tested)
    if is_tied:
        shares = np.where(
            rows["label"] == rows["group"], TIED_SHARE, (1 - TIED_SHARE) / (groups - 1)
        )
        wanted = np.round(most * shares)
    rows["split"] = np.where(place < tested, "test", "train")
    return rows[place < tested + wanted]
