"""A folder on an object store, reached through pyarrow."""

import re
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow import fs

from cct.core.errors import InputError, first_line

LEASE_FILE = "journal/lease"
HEARTBEAT_SECONDS = 2.0
"""How often a running sweep rewrites its lock object. Doing so more often costs requests."""
SILENT_HEARTBEATS = 4
"""A lock is stale after this many missed rewrites. Fewer would mistake a slow upload for death."""
TRANSFERS = 16
"""How many files download at once. Most are small, so latency and not bandwidth is the limit."""


def is_uri(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+]+://", location) is not None


def shown(location: str) -> str:
    """Strip credentials and query options from a URI, so that it is safe to print."""
    if not is_uri(location):
        return location
    address = location.partition("?")[0]
    names_a_container = re.match(r"abfss?://[^:@]*@", address)
    return address if names_a_container else re.sub(r"://[^@]*@", "://", address)


def inside(location: str, name: str) -> str:
    """Append a name to a folder's path or URI, keeping the URI's query options."""
    if not is_uri(location):
        return str(Path(location) / name)
    address, mark, options = location.partition("?")
    return f"{address.rstrip('/')}/{name}{mark}{options}"


def above(location: str) -> str:
    if not is_uri(location):
        return str(Path(location).expanduser().resolve().parent)
    address, mark, options = location.partition("?")
    return f"{address.rstrip('/').rpartition('/')[0]}{mark}{options}"


class Remote:
    def __init__(self, uri: str) -> None:
        self.shown = shown(uri)
        with self.reaching():
            self._system, root = fs.FileSystem.from_uri(uri)
        self._root = root.rstrip("/")

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Turn object store errors into an `InputError` that says to check URI and credentials."""
        try:
            yield
        except (OSError, pa.ArrowException) as error:
            cause = re.sub(r"://[^@\s]*@", "://", first_line(error))
            raise InputError(
                f"{self.shown} cannot be used ({cause}). Check the URI, the bucket and the "
                "credentials."
            ) from None

    def files(self, under: str) -> list[str]:
        """List the relative paths of all files below `under`, or `under` itself if it is a file."""
        path = f"{self._root}/{under}".rstrip("/")
        if self._system.get_file_info(path).is_file:
            return [under]
        found = self._system.get_file_info(
            fs.FileSelector(path, recursive=True, allow_not_found=True)
        )
        names = [info.path.removeprefix(f"{self._root}/") for info in found if info.is_file]
        return [name for name in names if ".." not in PurePosixPath(name).parts and name[0] != "/"]

    def read(self, name: str) -> bytes | None:
        try:
            with self._system.open_input_stream(f"{self._root}/{name}", compression=None) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        path = f"{self._root}/{name}"
        if self._system.type_name not in ("s3", "gcs"):  # S3 and GCS have no real folders.
            self._system.create_dir(path.rpartition("/")[0])
        with self._system.open_output_stream(path, compression=None) as stream:
            stream.write(content)

    def delete(self, under: str) -> None:
        for name in self.files(under):
            self._system.delete_file(f"{self._root}/{name}")

    def pull(self, under: str, folder: Path) -> None:
        def copy(name: str) -> None:
            if (content := self.read(name)) is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)

        with ThreadPoolExecutor(TRANSFERS) as pool:
            list(pool.map(copy, self.files(under)))

    @contextmanager
    def lease(self, refusal: InputError) -> Iterator[threading.Event]:
        """Lock the folder against other processes. Yield an event that is set if the lock is lost.

        Object stores have no locks. The holder rewrites one object every few seconds, and a
        newcomer watches whether it changes, so no clocks need agree.
        """
        owner, stop, lost = uuid.uuid4().hex.encode(), threading.Event(), threading.Event()
        with self.reaching():
            if (held := self.read(LEASE_FILE)) is not None:
                for _ in range(SILENT_HEARTBEATS):
                    time.sleep(HEARTBEAT_SECONDS)
                    if self.read(LEASE_FILE) not in (held, None):
                        raise refusal
            self.write(LEASE_FILE, owner)
            # If two processes start together, the one that wrote last gets the lock.
            time.sleep(HEARTBEAT_SECONDS / 2)
            if self.read(LEASE_FILE) != owner:
                raise refusal

        def beat() -> None:
            while not lost.is_set() and not stop.wait(HEARTBEAT_SECONDS):
                with suppress(OSError):
                    if (self.read(LEASE_FILE) or owner).startswith(owner):
                        self.write(LEASE_FILE, owner + uuid.uuid4().hex.encode())
                    else:
                        lost.set()

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield lost
        finally:
            stop.set()
            heart.join()
            if not lost.is_set():
                with suppress(OSError):
                    self.delete(LEASE_FILE)


@contextmanager
def local_copy(location: str, *parts: str) -> Iterator[Path]:
    """Yield a local folder itself, or a temporary download of these parts of a remote folder."""
    if not is_uri(location):
        yield Path(location).expanduser()
        return
    remote = Remote(location)
    with TemporaryDirectory(prefix="cct-") as folder:
        with remote.reaching():
            for part in parts:
                remote.pull(part, Path(folder))
        yield Path(folder)
