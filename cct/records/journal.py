"""The journal: one JSON file for each event, written whole and never changed.

Files rather than lines, because object stores cannot append.
"""

import json
from pathlib import Path
from typing import Any

from cct.atomic import write_json
from cct.errors import InputError, check_format
from cct.records.folder import JOURNAL, Folder, default_store
from cct.records.record import Record
from cct.remote import above, local_copy, shown

JOURNAL_FORMAT = 1
MANIFEST = "sweep"
MATRIX = "matrix"
SURVEY = "survey"


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    try:
        stored = json.loads(path.read_bytes())
        check_format(stored.pop("format", None), newest, path)
    except (json.JSONDecodeError, UnicodeDecodeError, AttributeError, TypeError):
        raise InputError(
            f"{path} is damaged. Restore it, or delete it and run the sweep again."
        ) from None
    return dict(stored)


class Journal:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = folder.path / JOURNAL

    def _write(self, name: str, event: dict[str, Any]) -> None:
        path = self._path / f"{name}.json"
        write_json(path, {"format": JOURNAL_FORMAT, **event}, indent=None)
        self._folder.publish(path)

    def manifest(self) -> dict[str, Any] | None:
        path = self._path / f"{MANIFEST}.json"
        return read_versioned(path, JOURNAL_FORMAT) if path.exists() else None

    def require_manifest(self) -> dict[str, Any]:
        manifest = self.manifest()
        if (cells := self.cells()) is not None:
            raise InputError(
                f"{self._folder.shown} holds a matrix of sweeps. Name one of its folders, such as "
                f"{cells[0]['folder']}."
            )
        if manifest is None:
            raise InputError(
                f"{self._folder.shown} holds no sweep. Name a folder that was given as --out."
            )
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self._write(MANIFEST, manifest)

    def survey(self) -> dict[str, Any]:
        """Written before the first trial."""
        path = self._path / f"{SURVEY}.json"
        if not path.exists():
            raise InputError(f"{path} is missing. Restore it, or choose another --out.")
        return read_versioned(path, JOURNAL_FORMAT)

    def write_survey(self, survey: dict[str, Any]) -> None:
        self._write(SURVEY, survey)

    def cells(self) -> list[dict[str, Any]] | None:
        """For a matrix's own folder: each sweep's `folder` and `settings`."""
        path = self._path / f"{MATRIX}.json"
        return read_versioned(path, JOURNAL_FORMAT)["cells"] if path.exists() else None

    def write_cells(self, cells: list[dict[str, Any]], store: Path | None) -> None:
        self._write(MATRIX, {"cells": cells, "store": store and str(store)})

    def records(self) -> list[Record]:
        paths = sorted(
            self._path.glob("trial-*.json"), key=lambda path: (len(path.name), path.name)
        )
        return [Record.from_json(read_versioned(path, JOURNAL_FORMAT)) for path in paths]

    def add(self, record: Record) -> None:
        self._write(f"trial-{record.job.trial_id}", record.to_json())

    def count_test_read(self, records: int) -> int:
        """Call before test is read. Returns how often it has been read, this time included."""
        reads = len(list(self._path.glob("test-read-*.json"))) + 1
        self._write(f"test-read-{reads}", {"records": records})
        return reads


def store_of(location: str) -> Path:
    """The stage store that the sweep at `location` uses."""
    with local_copy(location, *(f"{JOURNAL}/{name}.json" for name in (MANIFEST, MATRIX))) as path:
        if (matrix := path / JOURNAL / f"{MATRIX}.json").exists():
            return Path(read_versioned(matrix, JOURNAL_FORMAT)["store"] or default_store(location))
        manifest = Journal(Folder(path, shown(location))).require_manifest()
    owner = above(location) if manifest["in_matrix"] else location
    return Path(manifest["spec"]["store"]["path"] or default_store(owner))
