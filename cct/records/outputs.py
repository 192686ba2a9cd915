"""Tracks the files in `model/`, `figures/` and `discovered/`, where users may add their own.

The journal lists each file that cct wrote there, with its hash. No other is removed or replaced.
"""

import hashlib
import itertools
from contextlib import suppress
from pathlib import PurePosixPath

from cct.core.console import warn
from cct.records.folder import Folder
from cct.records.journal import Journal
from cct.records.migrations import first_release_outputs


def _hash(content: bytes | None) -> str | None:
    return None if content is None else hashlib.sha256(content).hexdigest()


class Outputs:
    """The files that cct wrote in a sweep's subfolders. The caller must hold the folder's lock."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._journal = folder, Journal(folder)
        listed = self._journal.outputs()
        self._hashes = self._unlisted() if listed is None else listed
        if listed is None:
            self._journal.write_outputs(self._hashes)

    def _unlisted(self) -> dict[str, str]:
        """Recognise cct's files by name in a folder from the first release, which kept no list."""
        manifest = self._journal.manifest() or {}
        concepts = manifest.get("codebook", {}).get("concepts", {})
        labelled = manifest.get("spec", {}).get("concepts", {})
        names = first_release_outputs(concepts, len(concepts.keys() - labelled.keys()))
        hashes = {name: _hash(self._folder.read(name)) for name in names}
        return {name: found for name, found in hashes.items() if found}

    def _listed(self, under: str) -> list[str]:
        return [name for name in self._hashes if f"{name}/".startswith(f"{under}/")]

    def _is_unchanged(self, name: str) -> bool:
        return name in self._hashes and _hash(self._folder.read(name)) == self._hashes[name]

    def are_whole(self, under: str, at_least: int = 0) -> bool:
        """Tell whether every file that cct wrote in this subfolder is still there, unchanged."""
        listed = self._listed(under)
        return len(listed) >= at_least and all(map(self._is_unchanged, listed))

    def write(self, name: str, content: bytes) -> None:
        present = self._folder.read(name)
        if present is not None and present != content:
            if _hash(present) != self._hashes.get(name):
                self._set_aside(name, present)
            self._folder.remove(name)
        # Record the file before writing it, so that after a crash it is not taken for a user's.
        self._hashes[name] = str(_hash(content))
        self._journal.write_outputs(self._hashes)
        if present != content:
            self._folder.write(name, content)

    def _set_aside(self, name: str, content: bytes) -> None:
        path = PurePosixPath(name)
        others = (str(path.with_stem(f"{path.stem}.kept-{n}")) for n in itertools.count(1))
        free = next(other for other in others if not self._folder.files(other))
        self._folder.write(free, content)
        warn(f"{name} in {self._folder.shown} is not as cct wrote it. It is kept as {free}.")

    def clear(self, under: str) -> None:
        """Remove cct's own file, or its files in a subfolder, and that too if it is then empty."""
        for name in filter(self._is_unchanged, self._folder.files(under)):
            self._folder.remove(name)
        for name in self._listed(under):
            del self._hashes[name]
        self._journal.write_outputs(self._hashes)
        with suppress(OSError):
            (self._folder.path / under).rmdir()
