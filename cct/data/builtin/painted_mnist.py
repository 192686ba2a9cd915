"""Generating rotated and coloured MNIST and EMNIST Letters. No image is used in two splits."""

import string
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cct.core.errors import InputError
from cct.data.builtin.digits import DIGITS_WITH_A_LOOP, PALETTE
from cct.data.builtin.mnist_files import FOLDERS, Glyphs, read_glyphs
from cct.data.data_kind import DataKind
from cct.data.splits import PARTS
from cct.data.tables.formats import located
from cct.spec.schema import DataSpec, PaintingSpec

LABEL_COLUMNS = {"mnist": "digit", "emnist": "letter"}
CHANNELS = ("red", "green", "blue")
MIXED_SETS = ("emnist", "fashion", "kmnist")
MIXED_ROWS = 24_000
"""The default number of rows to fit edits on, if they mix EMNIST, Fashion-MNIST and KMNIST.

The specs that reproduce the null-sampling paper use the same number.
"""
MARGIN = 2
"""This margin on each side pads 28-pixel images to 32 pixels."""
ROWS_WITH_ONE_COLOUR = 4
"""In the split that edits are fitted on, this many images get the same random colour.

Images can then be paired by colour.
"""
WEIGHTS = {"test": 1, "validation": 1, "representative": 2, "source": 3, "train": 2}
"""Splits without a count in `data.rows` share the remaining images in these proportions.

Training the feature extractor needs the most images, and scoring the fewest.
"""


def source_set(data: DataSpec) -> str:
    return data.kind if data.painting.source_set == "same" else data.painting.source_set


def _deal(
    glyphs: Glyphs, parts: list[str], wanted: dict[Any, int], name: str, seed: int
) -> dict[str, Glyphs]:
    given = {part: wanted[part] for part in parts if part in wanted}
    left, others = len(glyphs) - sum(given.values()), [part for part in parts if part not in given]
    if left < len(others):
        raise InputError(
            f"data.rows: {', '.join(parts)} need {len(glyphs) - left + len(others):,} "
            f"{FOLDERS[name]} images, and "
            f"there are {len(glyphs):,}. Ask for fewer, or get the whole set."
        )
    counts = [
        given.get(part) or left * WEIGHTS[part] // sum(WEIGHTS[each] for each in others)
        for part in parts
    ]
    order = np.random.default_rng(seed).permutation(len(glyphs))
    return {
        part: glyphs[rows]
        for part, rows in zip(parts, np.split(order, np.cumsum(counts)), strict=False)
    }


def _choose(data: DataSpec, *, with_source: bool) -> list[tuple[str, str, Glyphs]]:
    """Assigns images to splits, and returns (split, data set name, images) for each assignment."""
    sets_of_part: dict[str, tuple[str, ...]] = dict.fromkeys(WEIGHTS, (data.kind,))
    sets_of_part["source"] = (source_set(data),) if with_source else ()
    wanted: dict[Any, int] = dict(data.rows)
    if data.painting.representative_set == "mixed":
        sets_of_part["representative"] = MIXED_SETS
        wanted["representative"] = max(
            1, wanted.get("representative", MIXED_ROWS) // len(MIXED_SETS)
        )
    chosen = []
    for name in FOLDERS:
        if parts := [part for part, sets in sets_of_part.items() if name in sets]:
            training, test = read_glyphs(Path(str(data.path)), name, download=data.download)
            pools = [(training if len(training) else test, parts)]
            if len(training) and len(test) and "test" in parts:
                pools = [(test, ["test"]), (training, [part for part in parts if part != "test"])]
            for pool, takers in pools:
                dealt = _deal(pool, takers, wanted, name, data.seed)
                chosen += [(part, name, glyphs) for part, glyphs in dealt.items()]
    return sorted(chosen, key=lambda each: PARTS.index(each[0]))


def _colours(
    glyphs: Glyphs, part: str, painting: PaintingSpec, generator: np.random.Generator
) -> tuple[np.ndarray, dict[str, Any]]:
    """Draws an RGB colour from 0 to 1 for each image, and returns the colours with their labels."""
    count = len(glyphs)
    if painting.colour == "none":
        return np.ones((count, 3)), {}
    named = {}
    if painting.colour == "uniform":
        sharing = ROWS_WITH_ONE_COLOUR if part == "representative" else 1
        ink = generator.random((count, 3))[np.arange(count) % max(1, count // sharing)]
    else:
        drawn = generator.integers(len(PALETTE), size=count)
        colour = glyphs.labels % len(PALETTE) if part == "train" else drawn
        # `sigma` is the colour noise's variance, to match the null-sampling paper's results.
        noise = painting.sigma**0.5 * generator.normal(size=(count, 3))
        ink = (np.array(list(PALETTE.values()))[colour] / 255 + noise).clip(0, 1)
        named = {"colour": np.array(list(PALETTE))[colour]}
    return ink, named | dict(zip(CHANNELS, ink.T, strict=True))


def _paint(glyphs: Glyphs, part: str, name: str, data: DataSpec) -> pd.DataFrame:
    painting, count = data.painting, len(glyphs)
    # Each split has a separate seed, so changing one leaves the others' cached results valid.
    turning, colouring = np.random.default_rng(
        [data.seed, PARTS.index(part), list(FOLDERS).index(name)]
    ).spawn(2)
    share = painting.rotated
    if part == "train" and painting.train_rotated is not None:
        share = painting.train_rotated
    turns = turning.integers(1, 4, size=count) * (turning.permutation(count) < round(share * count))
    grey = np.pad(glyphs.images, ((0, 0), (MARGIN, MARGIN), (MARGIN, MARGIN)))
    if painting.binary:
        grey = np.where(grey > 127, 255, 0).astype(np.uint8)
    for quarter in (1, 2, 3):
        grey[turns == quarter] = np.rot90(grey[turns == quarter], quarter, axes=(1, 2))
    ink, columns = _colours(glyphs, part, painting, colouring)
    images = np.empty((*grey.shape, 3), np.uint8)
    for channel in range(3):
        images[..., channel] = np.rint(grey * ink[:, channel, None, None].astype(np.float32))
    if name == "mnist":
        loop = np.where(np.isin(glyphs.labels, DIGITS_WITH_A_LOOP), "closed", "open")
        columns |= {"digit": glyphs.labels, "loop": loop}
    elif name == "emnist":
        columns["letter"] = np.array(list(string.ascii_lowercase))[glyphs.labels]
    return pd.DataFrame({"image": list(images), "rotation": 90 * turns, "split": part, **columns})


class PaintedMnist(DataKind):
    batch_size = 256

    def check(self, data: DataSpec) -> None:
        if data.path is None or len(data.files()) > 1:
            raise InputError(f"data: {data.kind} takes one root folder. Give it as `path` alone.")

    def presets(self, data: DataSpec) -> dict[str, Any]:
        return {"target": LABEL_COLUMNS[data.kind], "input": "image", "split": "split"}

    def source_label(self, data: DataSpec) -> str:
        return LABEL_COLUMNS[source_set(data)]

    def generate(self, data: DataSpec, *, with_source: bool) -> pd.DataFrame:
        chosen = _choose(data, with_source=with_source)
        parts = [_paint(glyphs, part, name, data) for part, name, glyphs in chosen]
        return located(pd.concat(parts, ignore_index=True), f"{data.kind}, row")
