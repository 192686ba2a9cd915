"""A sweep's folder, local or remote, held by one driver at a time."""

import hashlib
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from cct.errors import InputError, SweepError
from cct.remote import Remote, is_uri, local_copy, shown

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


def default_store(location: str) -> Path:
    """Stages are mapped into memory, so even a remote sweep keeps its own on this machine."""
    if not is_uri(location):
        return Path(location).expanduser().absolute() / STORE
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "cct" / hashlib.sha256(shown(location).rstrip("/").encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Folder:
    """Files are written under `path`, and then published, which copies them to any remote."""

    path: Path
    shown: str
    remote: Remote | None = None
    lost: threading.Event = field(default_factory=threading.Event)

    @property
    def identity(self) -> str:
        """The same for every run of one sweep."""
        return str(self.path) if self.remote is None else self.remote.shown

    def publish(self, written: Path) -> None:
        if self.remote is None:
            return
        if self.lost.is_set():
            raise SweepError(f"Another driver has taken over {self.shown}, so this one stops.")
        for file in sorted(written.rglob("*"), reverse=True) if written.is_dir() else [written]:
            if file.is_file():
                self.remote.write(file.relative_to(self.path).as_posix(), file.read_bytes())

    def remove(self, name: str) -> None:
        if (self.path / name).is_dir():
            shutil.rmtree(self.path / name)
        (self.path / name).unlink(missing_ok=True)
        if self.remote is not None:
            self.remote.delete(name)


def _check_is_ours(present: list[str], location: str) -> None:
    if present and JOURNAL not in present:
        raise InputError(
            f"{shown(location)} holds a {present[0]} that is not a sweep's, and would lose it. "
            "Choose another --out."
        )


@contextmanager
def hold_folder(location: str) -> Iterator[Folder]:
    names = (JOURNAL, SPEC, TRIALS, SUMMARY, MODEL, TENSORBOARD, FIGURES, REPORT, DISCOVERED)
    busy = InputError(
        f"A sweep is running in {shown(location)}. Wait for it, stop it, or choose another folder."
    )
    if is_uri(location):
        remote = Remote(location)
        with remote.reaching():
            _check_is_ours([name for name in names if remote.files(name)], location)
        with remote.lease(busy) as lost, local_copy(location, JOURNAL, SPEC, SUMMARY) as path:
            yield Folder(path, remote.shown, remote, lost)
        return
    path = Path(location).expanduser().absolute()
    _check_is_ours([name for name in names if (path / name).exists()], location)
    lock = FileLock(path / JOURNAL / "lock", timeout=0)
    try:
        (path / JOURNAL).mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise busy from None
    except OSError as error:
        raise InputError(
            f"{location} cannot be written: {error.strerror}. Choose another --out."
        ) from None
    try:
        # A killed driver may have left files half written.
        for pattern in (
            ".*.partial",
            f"{JOURNAL}/.*.partial",
            f"{FIGURES}/.*.partial",
            f"{TENSORBOARD}/**/.*.partial",
        ):
            for leftover in list(path.glob(pattern)):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
        yield Folder(path, location)
    finally:
        lock.release()
