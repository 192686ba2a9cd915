"""Reads, writes and locks a sweep's output folder, which may be local or on an object store."""

import hashlib
import json
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from cct.core.errors import InputError, SweepError
from cct.storage.atomic import is_scratch, write_bytes
from cct.storage.remote import LEASE_FILE, Remote, is_uri, local_copy, shown
from cct.storage.upkeep import cache_folder

JOURNAL = "journal"
SPEC = "spec.yaml"
TRIALS = "trials.parquet"
SUMMARY = "summary.json"
MODEL = "model"
TENSORBOARD = "tensorboard"
FIGURES = "figures"
REPORT = "report.html"
DISCOVERED = "discovered"
STORE = "store"
LOCK_FILE = f"{JOURNAL}/lock"

_EVENT_NAME = re.compile(rf"{JOURNAL}/(sweep|matrix|survey|outputs|trial-t\d+)\.json")
_EVENT_KEYS = {"spec", "cells", "discovered", "outputs", "job"}


def default_store(location: str) -> Path | None:
    """Return where a sweep caches its results. They are memory-mapped, so the folder is local."""
    if not is_uri(location):
        return Path(location).expanduser().absolute() / STORE
    name = hashlib.sha256(shown(location).rstrip("/").encode()).hexdigest()[:16]
    cache = cache_folder()
    return cache / name if cache else None


@dataclass(frozen=True)
class Folder:
    """A local folder, or a remote one with a local copy at `path`. Names are relative paths."""

    path: Path
    shown: str
    remote: Remote | None = None
    lost: threading.Event = field(default_factory=threading.Event)

    @classmethod
    def at(cls, location: str) -> "Folder":
        """Open a folder without locking it, for listing and reading only."""
        if is_uri(location):
            return cls(Path(), shown(location), Remote(location))
        return cls(Path(location).expanduser().absolute(), location)

    @property
    def identity(self) -> str:
        """Return the folder's absolute path or URI, which stays the same when a sweep resumes."""
        return str(self.path) if self.remote is None else self.remote.shown

    def files(self, under: str) -> list[str]:
        """List the relative paths of all files below `under`, or `under` itself if it is a file."""
        if self.remote is not None:
            with self.remote.reaching():
                return self.remote.files(under)
        found = [self.path / under, *(self.path / under).rglob("*")]
        return [file.relative_to(self.path).as_posix() for file in found if file.is_file()]

    def read(self, name: str) -> bytes | None:
        if self.remote is not None:
            return self.remote.read(name) if self.files(name) else None
        return (self.path / name).read_bytes() if (self.path / name).is_file() else None

    def write(self, name: str, content: bytes) -> None:
        if self.lost.is_set():
            raise SweepError(f"Another driver has taken over {self.shown}, so this one stops.")
        write_bytes(self.path / name, content)
        if self.remote is not None:
            self.remote.write(name, content)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)
        if self.remote is not None:
            self.remote.delete(name)


def _has_any_key(content: bytes | None, keys: set[str]) -> bool:
    """Tell whether the content is a JSON object with a format version and one of `keys`."""
    with suppress(ValueError, TypeError, AttributeError):
        stored = json.loads(content or b"")
        return isinstance(stored.get("format"), int) and not keys.isdisjoint(stored)
    return False


def check_is_ours(folder: Folder) -> None:
    """Refuse an output folder in which a sweep would overwrite files that cct did not write."""
    journal = [name for name in folder.files(JOURNAL) if not is_scratch(Path(name).name)]
    events = [name for name in journal if _EVENT_NAME.fullmatch(name)]
    if any(_has_any_key(folder.read(name), _EVENT_KEYS) for name in events):
        return
    foreign = [name for name in journal if name not in (LOCK_FILE, LEASE_FILE)]
    # A grid of sweeps has one log file. If that is lost, recognise the folder by its summary.
    if set(foreign) <= set(events) and _has_any_key(folder.read(SUMMARY), {"sweeps"}):
        return
    names = (SPEC, TRIALS, SUMMARY, MODEL, TENSORBOARD, FIGURES, REPORT, DISCOVERED)
    if taken := next(filter(folder.files, names), JOURNAL if foreign else None):
        raise InputError(
            f"{folder.shown} holds a {taken} that is not a sweep's, and would lose it. "
            "Choose another --out."
        )


@contextmanager
def hold_folder(location: str) -> Iterator[Folder]:
    """Lock a sweep's output folder, so that only this process writes to it."""
    folder = Folder.at(location)
    check_is_ours(folder)
    busy = InputError(
        f"A sweep is running in {shown(location)}. Wait for it, stop it, or choose another folder."
    )
    if (remote := folder.remote) is not None:
        with remote.lease(busy) as lost, local_copy(location, JOURNAL, SPEC, SUMMARY) as path:
            yield Folder(path, remote.shown, remote, lost)
        return
    lock = FileLock(folder.path / LOCK_FILE, timeout=0)
    try:
        (folder.path / JOURNAL).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise busy from None
    except OSError as error:
        raise InputError(
            f"{location} cannot be written: {error.strerror}. Choose another --out."
        ) from None
    try:
        # A killed driver may have left files half written.
        for place in (".", JOURNAL, MODEL, FIGURES, DISCOVERED, f"{TENSORBOARD}/**"):
            for leftover in list(folder.path.glob(f"{place}/.*.partial")):
                if not is_scratch(leftover.name):
                    continue
                if leftover.is_dir():
                    shutil.rmtree(leftover)
                else:
                    leftover.unlink()
        yield folder
    finally:
        lock.release()
