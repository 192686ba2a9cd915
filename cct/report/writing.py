"""Writing the pages from a folder's records. No lock is taken, and no data is read."""

from pathlib import Path

from cct.atomic import replacing
from cct.errors import InputError
from cct.records.folder import DISCOVERED, FIGURES, JOURNAL, REPORT, SUMMARY, Folder
from cct.records.journal import MATRIX, Journal
from cct.remote import Remote, inside, is_uri, local_copy, shown
from cct.report.discoveries import read_discoveries
from cct.report.pages import matrix_page, sweep_page
from cct.report.pictures import read_pictures
from cct.report.subject import Subject
from cct.results import load_results

ANSWER_KEYS = (
    "records",
    "winner",
    "baselines",
    "better_baselines",
    "concepts",
    "front",
    "conflicts",
    "nearest",
    "warnings",
)


def write_report(location: str) -> None:
    """For a sweep, or for a matrix and each of its sweeps."""
    with local_copy(location, f"{JOURNAL}/{MATRIX}.json", FIGURES, DISCOVERED) as path:
        if (cells := Journal(Folder(path, shown(location))).cells()) is None:
            _write_sweep(location, path)
            return
        subjects = []
        for place in (inside(location, cell["folder"]) for cell in cells):
            with local_copy(place, FIGURES, DISCOVERED) as own:
                subjects.append(_write_sweep(place, own))
        _save(matrix_page(cells, subjects, read_pictures(path / FIGURES, [])), location, path)


def _write_sweep(location: str, path: Path) -> Subject:
    subject = Subject(
        load_results(location), shown(location) if is_uri(location) else str(path.absolute())
    )
    summary = subject.summary
    if summary is not None and (lacking := [key for key in ANSWER_KEYS if key not in summary]):
        raise InputError(
            f"{inside(shown(location), SUMMARY)} has no `{lacking[0]}`. Delete the file, and run "
            "the sweep again to rebuild it."
        )
    pictures = read_pictures(path / FIGURES, subject.concepts)
    page = sweep_page(subject, pictures, read_discoveries(path / DISCOVERED))
    _save(page, location, path)
    return subject


def _save(page: str, location: str, path: Path) -> None:
    with replacing(path / REPORT) as scratch:
        # A folder's name need not be valid Unicode.
        scratch.write_bytes(page.encode(errors="backslashreplace"))
    if is_uri(location):
        Remote(location).write(REPORT, (path / REPORT).read_bytes())
