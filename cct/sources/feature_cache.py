"""Caches a pretrained model's features row by row across sweeps, if `CCT_CACHE` is set.

Rows are found by their content, so a new target, concept, seed or split needs no extraction.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from cct.data.hashes import digest
from cct.data.modalities.modality import Inputs, take
from cct.sources.source import Batch, Extract, collect
from cct.storage.store import SUFFIX, Artifact, Key, Store
from cct.storage.upkeep import GIGABYTE, cache_folder, trim

MOST_GB = 10
"""The cache's size limit, which the manual promises. One entry may take up to half of it."""
HASHES = "/hashes"
"""The name of the tensor that holds the rows' hashes, beside one tensor for each layer."""


class FeatureCache:
    def __init__(self, source: Key, layers: Sequence[str]) -> None:
        self._layers = layers
        self._prefix = Key.of("features", 1, {"layers": layers}, [source]).digest[:16]

    def _known(self, store: Store, hashes: NDArray[np.uint64]) -> list[Batch]:
        found, is_missing = [], np.ones(len(hashes), bool)
        for path in sorted(store.folder.glob(f"features/{self._prefix}*{SUFFIX}")):
            if not is_missing.any():
                break
            if (entry := store.read(Key("features", path.stem))) is None:
                continue
            at = pd.Index(entry.tensors[HASHES].numpy().view(np.uint64)).get_indexer(hashes)
            rows = np.flatnonzero(is_missing & (at >= 0))
            if len(rows):
                found.append((rows, {n: entry.tensors[n][at[rows]] for n in self._layers}))
                is_missing[rows] = False
        return found

    def _keep(self, store: Store, hashes: NDArray[np.uint64], features: dict[str, Tensor]) -> None:
        if sum(t.nbytes for t in features.values()) > MOST_GB * GIGABYTE / 2:
            return
        distinct, first = np.unique(hashes, return_index=True)
        if len(distinct) < len(hashes):
            hashes, features = distinct, {name: each[first] for name, each in features.items()}
        entry = Artifact(features | {HASHES: torch.from_numpy(hashes.view(np.int64))})
        with suppress(OSError):  # A full or read-only home must not stop a sweep.
            store.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            store.put(Key("features", self._prefix + digest(hashes)[:16]), entry)
            trim(store.folder, MOST_GB)

    def extract(
        self,
        run: Extract,
        inputs: Inputs,
        hashes: NDArray[np.uint64],
        advance: Callable[[int], None],
    ) -> dict[str, Tensor]:
        """Return the features of all rows, calling `run` only on rows that the cache lacks."""
        if (folder := cache_folder()) is None:
            return run(inputs, self._layers, advance)
        store = Store(folder)
        known, is_missing = self._known(store, hashes), np.ones(len(hashes), bool)
        for rows, _ in known:
            is_missing[rows] = False
            advance(len(rows))
        missing = np.flatnonzero(is_missing)
        if len(missing):
            features = run(take(inputs, missing) if known else inputs, self._layers, advance)
            self._keep(store, hashes[missing], features)
            if not known:
                return features
            known.append((missing, features))
        return collect(known, len(hashes), lambda _: None)
