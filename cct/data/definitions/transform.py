"""A concept that a change to images defines, such as a watermark."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from cct.data.definitions.definition import ChangedCopy
from cct.data.variants.transforms import Transform
from cct.spec.schema import ConceptSpec

LONGEST_SIDE = 640
"""Transformed images are shrunk to at most this many pixels a side, as they are held in memory.

Feature extractors seldom read larger images.
"""


class TransformDefinition(ChangedCopy):
    modality = "images"

    def __init__(self, name: str, given: ConceptSpec) -> None:
        super().__init__(name, given)
        self._transform = Transform.of(name, given)

    @property
    def identity(self) -> str:
        return self._transform.identity

    def check(self, sample: Sequence[Any]) -> None:
        self._transform.check_changes(list(sample))

    def change(self, item: Image.Image, rng: np.random.Generator) -> Image.Image:
        return self._transform(item, rng)

    def as_cell(self, changed: Image.Image, cell: Any, opened: Image.Image) -> Any:
        if isinstance(cell, np.ndarray):
            return np.asarray(changed.resize(opened.size))
        changed.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        encoded = io.BytesIO()
        changed.save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()
