"""An on-disk cache that keeps each pipeline stage's result under a hash of the stage's inputs."""

import errno
import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from filelock import FileLock
from safetensors import SafetensorError, safe_open
from safetensors.torch import save, save_file
from torch import Tensor

from cct.storage.atomic import replacing

STORE_FORMAT = 1
SUFFIX = ".safetensors"
HEADER_BYTES = 1016
"""The room reserved for a streamed file's header. With its 8-byte length, data starts at 1 KiB."""


class MissingStageError(LookupError):
    """The cache lacks a result that this process cannot compute itself."""


@dataclass(frozen=True)
class Key:
    stage: str
    digest: str

    @classmethod
    def of(
        cls, stage: str, version: int, arguments: Mapping[str, Any], parents: Sequence["Key"] = ()
    ) -> "Key":
        """Make a cache key. Increase `version` whenever the stage's code changes its result."""
        text = json.dumps(
            [STORE_FORMAT, stage, version, arguments, [parent.digest for parent in parents]],
            sort_keys=True,
        )
        return cls(stage, hashlib.sha256(text.encode()).hexdigest()[:32])


@dataclass(frozen=True)
class Artifact:
    """A cached result, made of named tensors and JSON metadata."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Batches:
    """A large tensor that is written to the cache batch by batch, and is never whole in memory."""

    name: str
    rows: int
    parts: Iterator[Tensor]


Compute = Callable[[], Artifact | Batches]


def tensor_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data


def _tensor_signature(name: str, dtype: torch.dtype, shape: list[int]) -> bytes:
    return f"{name}{dtype}{shape}".encode()


def _checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    checksum = zlib.crc32(notes.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(_tensor_signature(name, tensor.dtype, list(tensor.shape)), checksum)
        checksum = zlib.crc32(tensor_bytes(tensor), checksum)
    return str(checksum)


def write_tensors(
    tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None
) -> None:
    with replacing(path) as scratch:
        # safetensors makes its files private, whatever the umask.
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, metadata)
            scratch.chmod(usual_mode)
        except SafetensorError as error:
            code = errno.ENOSPC if f"os error {errno.ENOSPC}" in str(error) else errno.EIO
            raise OSError(code, os.strerror(code), str(path)) from error


def _write_batches(batches: Batches, path: Path) -> None:
    """Stream batches into a safetensors file. The header holds the checksum, so it comes last."""
    first, notes = next(batches.parts), "{}"
    shape = [batches.rows, *first.shape[1:]]
    checksum = zlib.crc32(notes.encode() + _tensor_signature(batches.name, first.dtype, shape))
    entry = json.loads(save({batches.name: first[:0].cpu()})[8:])[batches.name]
    with replacing(path) as scratch, scratch.open("wb") as file:
        start = file.seek(8 + HEADER_BYTES)
        for part in chain([first], batches.parts):
            content = tensor_bytes(part)
            file.write(content)
            checksum = zlib.crc32(content, checksum)
        entry |= {"shape": shape, "data_offsets": [0, file.tell() - start]}
        metadata = {"format": str(STORE_FORMAT), "notes": notes, "checksum": str(checksum)}
        header = json.dumps({"__metadata__": metadata, batches.name: entry}).ljust(HEADER_BYTES)
        file.seek(0)
        file.write(HEADER_BYTES.to_bytes(8, "little") + header.encode())


class Store:
    """A cache folder that many processes may share. A damaged entry counts as missing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._verified: set[tuple[Key, int, int]] = set()

    def get_or_compute(self, key: Key, compute: Compute) -> Artifact:
        """Return a cached result. A missing one is computed, stored and then read back."""
        found = self.read(key)
        if found is not None:
            return found
        with self.lock(key):
            return self.read(key) or self._produce(key, compute)

    def get(self, key: Key) -> Artifact:
        found = self.find(key)
        if found is None:
            raise MissingStageError(f"{self.path(key)} is missing from the stage store, or damaged")
        return found

    def find(self, key: Key) -> Artifact | None:
        return self.read(key)

    def put(self, key: Key, artifact: Artifact) -> None:
        tensors = {name: t.detach().cpu().contiguous() for name, t in artifact.tensors.items()}
        notes = json.dumps(artifact.notes)
        metadata = {
            "format": str(STORE_FORMAT),
            "notes": notes,
            "checksum": _checksum(tensors, notes),
        }
        write_tensors(tensors, self.path(key), metadata)

    def discard(self, key: Key) -> None:
        self.path(key).unlink(missing_ok=True)

    def path(self, key: Key) -> Path:
        return self.folder / key.stage / f"{key.digest}{SUFFIX}"

    def lock(self, key: Key) -> FileLock:
        """Return the entry's file lock, which the OS releases if its holder dies."""
        return FileLock(self.path(key).with_suffix(".lock"))

    def read(self, key: Key) -> Artifact | None:
        """Memory-map an entry from the local folder. Return None if it is missing or damaged."""
        path = self.path(key)
        try:
            status = path.stat()
            with safe_open(path, framework="pt") as file:
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                metadata = file.metadata() or {}
        except (FileNotFoundError, PermissionError, SafetensorError, RuntimeError):
            return None
        version = (key, status.st_ino, status.st_mtime_ns)
        if version not in self._verified:
            if metadata.get("checksum") != _checksum(tensors, metadata.get("notes", "")):
                return None
            self._verified.add(version)
        with suppress(OSError):  # Record the access time, which decides what is evicted first.
            os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
        return Artifact(tensors, json.loads(metadata["notes"]))

    def _produce(self, key: Key, compute: Compute) -> Artifact:
        artifact = compute()
        if isinstance(artifact, Batches):
            _write_batches(artifact, self.path(key))
            return self.get(key)
        self.put(key, artifact)
        return self.read(key) or artifact


@contextmanager
def opened_store(folder: Path | None) -> Iterator[Store]:
    """Open the cache in `folder`, or a temporary cache if `folder` is None."""
    if folder is not None:
        yield Store(folder)
        return
    with TemporaryDirectory(prefix="cct-store-") as scratch:
        yield Store(Path(scratch))
