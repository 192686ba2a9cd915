"""Hashing the contents of rows, arrays and labels, to identify the data in cached results."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cct.core.labels import Labels


def short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


def digest(*arrays: NDArray[Any]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(str(array.shape).encode())
        hashed.update(np.ascontiguousarray(array).tobytes())
    return hashed.hexdigest()[:32]


def labels_digest(labels: Labels) -> str:
    return digest(
        labels.target, labels.units, *labels.concepts.values(), *labels.measurements.values()
    )
