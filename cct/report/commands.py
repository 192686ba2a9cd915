"""Shell-quoted commands for the report, and removing credentials from text."""

import re
import shlex

from cct.records.folder import MODEL, SPEC
from cct.report.sweep_report import SweepReport
from cct.storage.remote import inside, is_uri

# A URI that was stored as a path has lost one of its slashes.
_URI = re.compile(r"\b([a-z][a-z0-9+]+://?)(?:[^@\s]*@)?([^\s?]*)(?:\?[^\s'\"]*)?")


def without_credentials(text: str) -> str:
    """Remove the user, the password and the query from each URI in `text`."""
    return _URI.sub(r"\1\2", text)


def sweep_command(sweep: SweepReport) -> str:
    spec = SPEC if is_uri(sweep.location) else inside(sweep.location, SPEC)
    return shlex.join(["cct", "sweep", spec, "--out", f"runs/{sweep.spec['name']}-again"])


def apply_command(sweep: SweepReport) -> str:
    model = inside(sweep.location, MODEL)
    return shlex.join(["cct", "apply", model, "NEW_ROWS", "--to", "predictions.parquet"])


def export_command(sweep: SweepReport, trial: str, *options: str) -> str:
    return shlex.join(["cct", "export", sweep.location, "--trial", trial, "--to", trial, *options])
