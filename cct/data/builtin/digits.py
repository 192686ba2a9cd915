"""The built-in example: scikit-learn's handwritten digits, labelled with three concepts.

`colour` is a shortcut that predicts the digit only in training. `marker` is an irrelevant corner
dot. `loop` says whether the digit has a closed loop, which is useful.
"""

from typing import Any

import numpy as np
import pandas as pd

from cct.core.errors import InputError
from cct.data.data_kind import DataKind
from cct.data.splits import REPRESENTATIVE, SHARES, TRAIN, carve
from cct.data.tables.formats import located
from cct.spec.schema import DataSpec

# The colours are from Table 5 of "Null-sampling for Interpretable and Fair Representations".
PALETTE = {
    "cyan": (0, 255, 255),
    "blue": (0, 0, 255),
    "magenta": (255, 0, 255),
    "green": (0, 128, 0),
    "lime": (0, 255, 0),
    "maroon": (128, 0, 0),
    "navy": (0, 0, 128),
    "purple": (128, 0, 128),
    "red": (255, 0, 0),
    "yellow": (255, 255, 0),
}
DIGITS_WITH_A_LOOP = (0, 6, 8, 9)
COPIES = (1, 10, 6, 5)
"""How many copies of each image go into the training, edit-fitting, validation and test splits.

The original set has only 1,797 digits, so the small splits need copies in other colours.
"""


def paint_digits(seed: int) -> pd.DataFrame:
    from sklearn.datasets import load_digits  # This import is slow, so it is made late.

    digits = load_digits()
    everyone = np.arange(len(digits.target))
    split_of_original = carve(everyone, [digits.target], list(SHARES.values()), seed)
    original = np.repeat(everyone, np.array(COPIES)[split_of_original])
    split, digit = split_of_original[original], digits.target[original]

    generator = np.random.default_rng(seed)
    colour = np.where(split == TRAIN, digit, generator.integers(len(PALETTE), size=len(digit)))
    marker = generator.integers(2, size=len(digit)).astype(bool)
    ink = np.array(list(PALETTE.values()))[colour] / 255
    images = (digits.images[original, None] / 16 * ink[:, :, None, None]).astype(np.float32)
    images[marker, :, :2, :2] = 1

    columns = {
        "image": list(images),
        "digit": np.where(split == REPRESENTATIVE, np.nan, digit),
        "colour": np.array(list(PALETTE))[colour],
        "marker": np.where(marker, "present", "absent"),
        "loop": np.where(np.isin(digit, DIGITS_WITH_A_LOOP), "closed", "open"),
        "original": original,
        "split": np.array(list(SHARES))[split],
    }
    return located(pd.DataFrame(columns), "digits, row")


class Digits(DataKind):
    def _check_paths(self, data: DataSpec) -> None:
        if data.files():
            raise InputError("data: the digits set is built in. Remove its paths.")

    def presets(self, data: DataSpec) -> dict[str, Any]:
        return {"target": "digit", "input": "image", "group": "original", "split": "split"}

    def generate(self, data: DataSpec, *, with_source: bool) -> pd.DataFrame:
        return paint_digits(data.seed)
