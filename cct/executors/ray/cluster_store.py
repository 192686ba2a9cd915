"""Shares the cache of intermediate results between cluster nodes that have no common disk.

The driver's store is the master copy, served by a `Hub` actor on the driver's node. Every other
node keeps a cache that its workers share, so an entry travels to a node once. A worker computes
a stage only while it holds the hub's lease on it, which lapses if the worker dies.
"""

import hashlib
import os
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from cct.storage.atomic import replacing
from cct.storage.store import Artifact, Compute, Key, Store

CHUNK_BYTES = 16 * 2**20
"""Files travel in chunks of this size, which trades Ray's memory against the number of calls."""
LEASE_SECONDS = 10.0
"""How long a worker's exclusive right to compute a cache entry lasts unless it is renewed.

A dead worker blocks the entry for this long. A shorter lease could lapse for a busy worker.
"""
RENEWAL_SECONDS = LEASE_SECONDS / 5
"""How often a worker renews its lease, so that a few late renewals do not lose it."""
POLL_SECONDS = 0.2
"""How often a waiting worker asks for a result. Faster polling would load the one hub actor."""
CLEANING_SECONDS = 10.0
"""How long nodes get to delete their caches, so that a hung node cannot block the sweep's end."""


def _chunk(path: Path, offset: int) -> bytes:
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(CHUNK_BYTES)
    return b""


class Hub:
    def __init__(self, folder: Path) -> None:
        self._store = Store(folder)
        self._leases: dict[Key, tuple[str, float]] = {}

    def has(self, key: Key) -> bool:
        return self._store.read(key) is not None

    def claim(self, key: Key, claimant: str) -> Literal["stored", "yours", "taken"]:
        """Ask for the exclusive right to compute a cache entry. Asking again renews the lease."""
        if self.has(key):
            return "stored"
        holder, until = self._leases.get(key, (claimant, 0.0))
        if holder != claimant and time.monotonic() < until:
            return "taken"
        self._leases[key] = (claimant, time.monotonic() + LEASE_SECONDS)
        return "yours"

    def release(self, key: Key, claimant: str) -> None:
        if self._leases.get(key, ("", 0))[0] == claimant:
            del self._leases[key]

    def read(self, key: Key, offset: int) -> bytes:
        return _chunk(self._store.path(key), offset)

    def append(self, key: Key, upload: str, chunk: bytes) -> None:
        """Append a chunk to a file upload. A chunk shorter than `CHUNK_BYTES` marks the end."""
        path = self._store.path(key)
        scratch = path.with_name(f".{path.name}.{upload}.partial")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with scratch.open("ab") as file:
                file.write(chunk)
        except OSError:
            scratch.unlink(missing_ok=True)
            raise
        if len(chunk) < CHUNK_BYTES:
            scratch.replace(path)

    def discard(self, key: Key) -> None:
        self._store.discard(key)


class ClusterStore(Store):
    def __init__(self, folder: Path, hub: Any, *, is_master: bool) -> None:
        super().__init__(folder)
        self._hub = hub
        self._is_master = is_master

    def find(self, key: Key) -> Artifact | None:
        if self._is_master:
            return self.read(key)
        # Unlike other entries, training checkpoints change, so this node's copy may be out of date.
        found = None if key.stage == "checkpoint" else self.read(key)
        if found is not None or not ray.get(self._hub.has.remote(key)):
            return found
        with self.lock(key):
            return (None if key.stage == "checkpoint" else self.read(key)) or self._download(key)

    def put(self, key: Key, artifact: Artifact) -> None:
        super().put(key, artifact)
        if not self._is_master:
            upload = uuid.uuid4().hex
            for offset in range(0, self.path(key).stat().st_size + 1, CHUNK_BYTES):
                ray.get(self._hub.append.remote(key, upload, _chunk(self.path(key), offset)))

    def discard(self, key: Key) -> None:
        super().discard(key)
        ray.get(self._hub.discard.remote(key))

    def _download(self, key: Key) -> Artifact | None:
        if not self._is_master:
            with replacing(self.path(key)) as scratch, scratch.open("wb") as file:
                while file.write(ray.get(self._hub.read.remote(key, file.tell()))) == CHUNK_BYTES:
                    pass
        return self.read(key)

    def _produce(self, key: Key, compute: Compute) -> Artifact:
        claimant = uuid.uuid4().hex
        while (answer := ray.get(self._hub.claim.remote(key, claimant))) != "yours":
            found = self._download(key) if answer == "stored" else None
            if found is not None:
                return found
            time.sleep(POLL_SECONDS)
        with self._renewing(key, claimant):
            return super()._produce(key, compute)

    @contextmanager
    def _renewing(self, key: Key, claimant: str) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(RENEWAL_SECONDS):
                self._hub.claim.remote(key, claimant)

        renewer = threading.Thread(target=renew, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            self._hub.release.remote(key, claimant)


@dataclass(frozen=True)
class StoreAccess:
    """Holds what a worker on any node needs to open the shared cache of results."""

    master: Path
    hub: Any = None
    """The actor that serves the cache, or None on one machine, where workers read it directly."""
    master_node: str = ""
    run: str = ""

    def _cache(self) -> Path:
        node = ray.get_runtime_context().get_node_id()
        return Path(tempfile.gettempdir()) / f"cct-stages-{self.run}-{node[:12]}"

    def open(self) -> Store:
        if self.hub is None:
            return Store(self.master)
        if ray.get_runtime_context().get_node_id() == self.master_node:
            return ClusterStore(self.master, self.hub, is_master=True)
        cache = self._cache()
        cache.mkdir(mode=0o700, exist_ok=True)
        if cache.lstat().st_uid != os.getuid():
            raise PermissionError(f"{cache} belongs to another user. Remove it.")
        return ClusterStore(cache, self.hub, is_master=False)


def on_node(node: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


@contextmanager
def served_store(folder: Path, sweep: str) -> Iterator[StoreAccess]:
    """Serve the driver's cache of results to the cluster, and delete the nodes' copies afterwards.

    The copies are named after `sweep`, so a resumed sweep reuses and deletes those left by a kill.
    """
    node = ray.get_runtime_context().get_node_id()
    hub: Any = (
        ray.remote(Hub).options(max_restarts=-1, max_task_retries=3, **on_node(node)).remote(folder)
    )
    access = StoreAccess(folder, hub, node, hashlib.sha256(sweep.encode()).hexdigest()[:12])
    try:
        yield access
    finally:
        others = [
            each["NodeID"] for each in ray.nodes() if each["Alive"] and each["NodeID"] != node
        ]
        prefix = f"cct-stages-{access.run}-"

        def clear() -> None:
            for cache in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
                shutil.rmtree(cache, ignore_errors=True)

        tasks = [ray.remote(clear).options(**on_node(other)).remote() for other in others]
        if tasks:
            ray.wait(tasks, num_returns=len(tasks), timeout=CLEANING_SECONDS)
        ray.kill(hub)
