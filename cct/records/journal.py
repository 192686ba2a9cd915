"""The journal: a sweep's log of events, with one atomically written JSON file for each.

Events are files and not lines of one file, because object stores cannot append.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cct.core.errors import InputError, check_format
from cct.records.damage import damaged, reading, require_keys
from cct.records.folder import JOURNAL, SPEC, TRIALS, Folder, default_store
from cct.records.migrations import upgraded_manifest
from cct.records.recipe import Recipe
from cct.records.record import Record
from cct.spec.yaml_text import parse_yaml
from cct.storage.atomic import json_bytes
from cct.storage.remote import above, inside

JOURNAL_FORMAT = 1
MANIFEST = "sweep"
MATRIX = "matrix"
SURVEY = "survey"
OUTPUTS = "outputs"


def parse_versioned(
    content: bytes, newest: int, keys: Iterable[str], path: object
) -> dict[str, Any]:
    """Parse a stored JSON file that must have `keys`, and check and drop its format version."""
    try:
        stored = json.loads(content)
        version = stored.pop("format")
    except (ValueError, AttributeError, TypeError, KeyError):
        raise damaged(path, "it is not JSON with a `format`") from None
    check_format(version, newest, path)
    require_keys(stored, keys, path)
    return dict(stored)


def read_versioned(path: Path, newest: int, *keys: str) -> dict[str, Any]:
    return parse_versioned(path.read_bytes(), newest, keys, path)


class Journal:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._path = folder.path / JOURNAL

    def _write(self, name: str, event: dict[str, Any]) -> None:
        content = json_bytes({"format": JOURNAL_FORMAT, **event}, indent=None)
        self._folder.write(f"{JOURNAL}/{name}.json", content)

    def _read(self, name: str, *keys: str) -> dict[str, Any] | None:
        if (content := self._folder.read(f"{JOURNAL}/{name}.json")) is None:
            return None
        return parse_versioned(content, JOURNAL_FORMAT, keys, self.place_of(name))

    def place_of(self, name: str) -> str:
        return inside(self._folder.shown, f"{JOURNAL}/{name}.json")

    def manifest(self) -> dict[str, Any] | None:
        stored = self._read(MANIFEST, "spec", "hashes", "source")
        if stored is None:
            return None
        with reading(self.place_of(MANIFEST)):
            sections = ("name", "data", "concepts", "source", "space", "store", "provenance")
            require_keys(stored["spec"], sections, self.place_of(MANIFEST))
            return upgraded_manifest(stored)

    def manifest_to_resume(self) -> dict[str, Any] | None:
        """Return the stored spec and data hashes of the sweep, or None if it has no trials yet.

        If their file is lost, they are rebuilt from `spec.yaml`.
        """
        if not any(name.startswith(f"{JOURNAL}/trial-") for name in self._folder.files(JOURNAL)):
            return None
        if (manifest := self.manifest()) is not None:
            return manifest
        try:
            spec = parse_yaml(self._folder.read(SPEC) or b"", SPEC)
            hashes = spec["provenance"]["hashes"]
            return upgraded_manifest(
                {"spec": spec, "hashes": hashes, "source": hashes["the source"]}
            )
        except (InputError, KeyError, TypeError):
            raise InputError(
                f"{self.place_of(MANIFEST)} is missing, and {SPEC} is missing or damaged, so "
                "nothing says which sweep the trials belong to. Restore one, or choose another "
                "--out."
            ) from None

    def require_manifest(self) -> dict[str, Any]:
        manifest = self.manifest()
        if (cells := self.cells()) is not None:
            raise InputError(
                f"{self._folder.shown} holds a matrix of sweeps. Name one of its folders, such as "
                f"{cells[0]['folder']}."
            )
        if manifest is None and self._folder.files(SPEC) and self._folder.files(TRIALS):
            raise self._missing(MANIFEST)
        if manifest is None:
            raise InputError(
                f"{self._folder.shown} holds no sweep. Name a folder that was given as --out."
            )
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        self._write(MANIFEST, manifest)

    def _missing(self, name: str) -> InputError:
        return InputError(f"{self.place_of(name)} is missing. Run the sweep again to rebuild it.")

    def survey(self) -> dict[str, Any] | None:
        """Return the results of concept screening and discovery, which precede the trials."""
        return self._read(SURVEY, "concepts", "discovered")

    def write_survey(self, survey: dict[str, Any]) -> None:
        self._write(SURVEY, survey)

    def cells(self) -> list[dict[str, Any]] | None:
        """Return each sweep's folder and varied settings, or None if this is a single sweep."""
        matrix = self.matrix()
        return None if matrix is None else matrix["cells"]

    def matrix(self) -> dict[str, Any] | None:
        return self._read(MATRIX, "cells", "store")

    def outputs(self) -> dict[str, str] | None:
        stored = self._read(OUTPUTS, "outputs")
        return stored and stored["outputs"]

    def write_outputs(self, hashes: dict[str, str]) -> None:
        self._write(OUTPUTS, {"outputs": hashes})

    def write_cells(self, cells: list[dict[str, Any]], store: Path | None) -> None:
        self._write(MATRIX, {"cells": cells, "store": store and str(store)})

    def records(self, recipe_type: type[Recipe]) -> list[Record]:
        paths = self._path.glob("trial-t*.json")
        records = []
        for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
            with reading(path):
                records.append(Record.from_json(read_versioned(path, JOURNAL_FORMAT), recipe_type))
        return records

    def add(self, record: Record) -> None:
        self._write(f"trial-{record.job.trial_id}", record.to_json())

    def count_test_read(self, records: int) -> int:
        """Record that the test split is about to be scored, and return the count so far."""
        reads = len(list(self._path.glob("test-read-*.json"))) + 1
        self._write(f"test-read-{reads}", {"records": records})
        return reads


def store_of(location: str) -> Path | None:
    """Return the folder of a sweep's cache, or None for a remote sweep that keeps none."""
    journal = Journal(Folder.at(location))
    if (matrix := journal.matrix()) is not None:
        named, owner = matrix["store"], location
    else:
        manifest = journal.require_manifest()
        named = manifest["spec"]["store"]["path"]
        owner = above(location) if manifest.get("in_matrix") else location
    return Path(named) if named else default_store(owner)
