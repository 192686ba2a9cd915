"""Writing the HTML reports from a sweep's records, without locking its folder or reading data."""

from dataclasses import replace
from pathlib import Path

from jinja2 import UndefinedError

from cct.records.damage import damaged, reading
from cct.records.folder import DISCOVERED, FIGURES, JOURNAL, REPORT, SPEC, SUMMARY, Folder
from cct.records.journal import MATRIX, Journal
from cct.records.results import DISCOVERED_INDEX, load_results
from cct.report.pages import matrix_page, sweep_page
from cct.report.sweep_report import SweepReport
from cct.storage.remote import inside, is_uri, local_copy, shown


def write_report(location: str, report: type[SweepReport]) -> None:
    """Write a sweep's HTML report. For a grid of sweeps, write one for each and an overview."""
    with local_copy(location, f"{JOURNAL}/{MATRIX}.json", FIGURES, DISCOVERED) as path:
        cells = Journal(Folder(path, shown(location))).cells()
        if cells is None:
            _write_sweep(location, path, report)
            return
        sweeps = []
        for place in (inside(location, cell["folder"]) for cell in cells):
            with local_copy(place, FIGURES, DISCOVERED) as folder:
                sweeps.append(_write_sweep(place, folder, report))
        _save(matrix_page(cells, sweeps, path), location, path)


def _write_sweep(location: str, path: Path, report: type[SweepReport]) -> SweepReport:
    place = shown(location) if is_uri(location) else str(path.absolute())
    sweep = report(load_results(location), place, path)
    stored = f"In {shown(location)}, {SUMMARY}, {SPEC} or {DISCOVERED}/{DISCOVERED_INDEX}"
    try:
        with reading(stored):
            page = sweep_page(sweep)
    except UndefinedError as error:  # Jinja raises this if the stored summary lacks a key.
        raise damaged(stored, str(error)) from None
    _save(page, location, path)
    return sweep


def _save(page: str, location: str, path: Path) -> None:
    folder = replace(Folder.at(location), path=path)
    # A folder's name need not be valid Unicode.
    folder.write(REPORT, page.encode(errors="backslashreplace"))
