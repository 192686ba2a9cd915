"""A pretrained source's features for single rows, kept across sweeps if `CCT_CACHE` is set.

Rows are found by their content, so a new target, concept, seed or split needs no extraction.
"""

import time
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
LEAST_SECONDS = 1.0
"""Features that come quicker than this are not worth their room."""
HASHES = "/hashes"


class FeatureCache:
    def __init__(self, source: Key, layers: Sequence[str]) -> None:
        self._layers = layers
        self._prefix = Key.of("features", 1, {"layers": layers}, [source]).digest[:16]
        self._store = None if (folder := cache_folder()) is None else Store(folder)

    def _known(self, hashes: NDArray[np.uint64]) -> list[Batch]:
        found, is_missing = [], np.ones(len(hashes), bool)
        pattern = f"features/{self._prefix}*{SUFFIX}"
        for path in sorted(self._store.folder.glob(pattern)) if self._store else ():
            assert self._store is not None
            if is_missing.any() and (entry := self._store.read(Key("features", path.stem))):
                at = pd.Index(entry.tensors[HASHES].numpy().view(np.uint64)).get_indexer(hashes)
                if len(rows := np.flatnonzero(is_missing & (at >= 0))):
                    found.append((rows, {n: entry.tensors[n][at[rows]] for n in self._layers}))
                    is_missing[rows] = False
        return found

    def _keep(self, hashes: NDArray[np.uint64], features: dict[str, Tensor]) -> None:
        if self._store is None or sum(t.nbytes for t in features.values()) > MOST_GB * GIGABYTE / 2:
            return
        distinct, first = np.unique(hashes, return_index=True)
        if len(distinct) < len(hashes):
            hashes, features = distinct, {name: each[first] for name, each in features.items()}
        entry = Artifact(features | {HASHES: torch.from_numpy(hashes.view(np.int64))})
        with suppress(OSError):  # A full or read-only home must not stop a sweep.
            self._store.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._store.put(Key("features", self._prefix + digest(hashes)[:16]), entry)
            trim(self._store.folder, MOST_GB)

    def extract(
        self,
        run: Extract,
        inputs: Inputs,
        hashes: NDArray[np.uint64],
        advance: Callable[[int], None],
    ) -> dict[str, Tensor]:
        """The features of all rows. `run` gets those that the cache lacks."""
        known, is_missing = self._known(hashes), np.ones(len(hashes), bool)
        for rows, _ in known:
            is_missing[rows] = False
            advance(len(rows))
        if len(missing := np.flatnonzero(is_missing)):
            started = time.monotonic()
            features = run(take(inputs, missing) if known else inputs, self._layers, advance)
            if time.monotonic() - started >= LEAST_SECONDS:
                self._keep(hashes[missing], features)
            if not known:
                return features
            known.append((missing, features))
        return collect(known, len(hashes), lambda _: None)
