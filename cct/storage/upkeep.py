"""Lists and evicts entries in the cache of intermediate results. All can be recomputed."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

INPUT_STAGES = ("source", "features", "labels", "batch", "statistics")
"""The cached results that workers cannot recompute, and that a running sweep never evicts."""
TRIAL_STAGES = (
    "suppressor",
    "erasure",
    "gates",
    "target",
    "thresholds",
    "reader",
    "adjustment",
    "leakage",
    "edit",
    "checkpoint",
)
STAGES = (*INPUT_STAGES, *TRIAL_STAGES)
_OUR_FILE = re.compile(r"\.?(?P<digest>[0-9a-f]{32})\.safetensors(\.[0-9a-f]+\.partial)?")
GIGABYTE = 10**9


@dataclass(frozen=True)
class Entry:
    stage: str
    path: Path
    lock: Path
    size: int
    last_used: float


def cache_folder() -> Path | None:
    """Return the cache folder that the variable `CCT_CACHE` names, or None if it is not set."""
    named = os.environ.get("CCT_CACHE")
    return Path(named).expanduser() if named else None


def list_entries(folder: Path) -> list[Entry]:
    """List the cache's entries, least recently used first, ignoring files that others put there."""
    entries = []
    for stage in STAGES:
        for path in (folder / stage).glob("*"):
            if name := _OUR_FILE.fullmatch(path.name):
                with suppress(FileNotFoundError):
                    status = path.stat()
                    lock = path.with_name(f"{name['digest']}.lock")
                    entries.append(Entry(stage, path, lock, status.st_size, status.st_atime))
    return sorted(entries, key=lambda entry: entry.last_used)


def trim(folder: Path, max_gb: float, spared: Collection[str] = ()) -> int:
    """Remove the least recently used entries until the store fits. Returns the bytes freed."""
    entries = list_entries(folder)
    excess = sum(entry.size for entry in entries) - max_gb * GIGABYTE
    freed = 0
    for entry in entries:
        if freed >= excess:
            break
        if entry.stage not in spared:
            with suppress(Timeout), FileLock(entry.lock, timeout=0):
                entry.path.unlink(missing_ok=True)
                freed += entry.size
    return freed
