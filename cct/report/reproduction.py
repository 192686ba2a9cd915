"""Commands that are safe to paste, and text that is safe to pass on."""

import re
import shlex

from cct.records.folder import MODEL, SPEC
from cct.remote import inside, is_uri
from cct.report.subject import Subject

# A URI that was stored as a path has lost one of its slashes.
_URI = re.compile(r"\b([a-z][a-z0-9+]+://?)(?:[^@\s]*@)?([^\s?]*)(?:\?[^\s'\"]*)?")


def without_credentials(text: str) -> str:
    """Each URI in `text` loses its user, password and options."""
    return _URI.sub(r"\1\2", text)


def sweep_command(subject: Subject) -> str:
    spec = SPEC if is_uri(subject.location) else inside(subject.location, SPEC)
    return shlex.join(["cct", "sweep", spec, "--out", f"runs/{subject.spec['name']}-again"])


def apply_command(subject: Subject) -> str:
    model = inside(subject.location, MODEL)
    return shlex.join(["cct", "apply", model, "NEW_ROWS", "--to", "predictions.parquet"])


def export_command(subject: Subject, trial: str) -> str:
    return shlex.join(["cct", "export", subject.location, "--trial", trial, "--to", trial])
