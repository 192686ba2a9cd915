"""Runs a scan from its arguments to its files."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from cct.core.console import progress_bar, warn
from cct.core.errors import InputError
from cct.nn.devices import full_precision
from cct.records.folder import FIGURES, REPORT, Folder
from cct.records.journal import Journal
from cct.records.outputs import Outputs
from cct.storage.atomic import json_bytes
from cct.storage.remote import is_uri
from cct.workflows.scan.concepts import Asked
from cct.workflows.scan.findings import drift, finding
from cct.workflows.scan.fix import fix_spec, is_mended
from cct.workflows.scan.plan import INPUTS_FILE, SOURCE_FOLDER, ScanPlan, plan_scan
from cct.workflows.scan.report import FIX, Scan, scan_page
from cct.workflows.scan.schedule import spend
from cct.workflows.scan.trial import NOTABLE_FLIP_RATE, VERDICTS

SCAN_FORMAT, SCAN = 1, "scan.json"

COMPARED_INPUTS = 300
"""Two models are compared on this many unchanged inputs, which gives agreement to about 0.02."""

NO_FIX = (
    "There is no `fix.yaml`, because a sweep cannot open this model. Name it as a source, such as "
    "`hf:FOLDER` or `python:FILE:FUNCTION`."
)


def _check_folder(out: str) -> None:
    if is_uri(out):
        raise InputError("--out: a scan writes to a local folder. Name one.")
    folder = Folder.at(out)
    journal = Journal(folder)
    if journal.manifest() or journal.cells():
        raise InputError(f"{out} holds a sweep, whose report would be lost. Choose another --out.")
    existing = next(each for each in (folder.path, *folder.path.parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{out} cannot be written. Choose another --out.")


def _measured(plan: ScanPlan, limit: float | None, pictures: dict[str, bytes]) -> dict[str, Any]:
    models, output = plan.models, plan.trials[0].output
    size, ordinary = plan.size or output.notable_units * output.unit, None
    count = min(COMPARED_INPUTS, models.usable_count) if plan.against else 0
    total = plan.rows + count
    with progress_bar("Scanning", total) as advance:
        shown = 0

        def count_rows(rows: int) -> None:
            nonlocal shown  # The last look may take a few rows more or fewer than are left.
            advance(min(rows, total - shown))
            shown = min(shown + rows, total)

        models.advance = count_rows
        spend(plan.trials, plan.rows, size, limit)
        if count:
            ordinary = drift(models, count)
        count_rows(total)
    findings = [finding(each, size, pictures) for each in plan.trials if not each.entry.is_control]
    findings.sort(key=lambda each: (VERDICTS.index(each["verdict"]), -each["spread"]["mean"]))
    controls = (finding(each, size, pictures) for each in plan.trials if each.entry.is_control)
    above = [each for each in findings if limit is not None and each["flip_rate"]["mean"] > limit]
    is_mendable = any(map(is_mended, findings))
    return {
        "format": SCAN_FORMAT,
        "model": plan.model.shown,
        "against": plan.against and plan.against.shown,
        "inputs": models.inputs.count,
        "spread_of": output.spread_meaning,
        "flip_means": output.flip_meaning,
        "size": {"spread": size, "flip_rate": NOTABLE_FLIP_RATE},
        "findings": findings,
        "control": next(controls, None),
        "ordinary": ordinary,
        "max_flip_rate": limit,
        "above_limit": [each["concept"] for each in above],
        "fix": is_mendable and plan.model.source is not None,
        "not_covered": plan.not_covered
        + ([NO_FIX] if is_mendable and not plan.model.source else []),
        "warnings": plan.warnings,
    }


def _write(scan: Scan, plan: ScanPlan, pictures: dict[str, bytes], scratch: Path) -> None:
    """Write the scan's files. One of the user's own with the same name is set aside, not lost."""
    outputs = Outputs(Folder.at(str(scan.folder)))
    for stale in (FIGURES, FIX):
        outputs.clear(stale)
    if scan.summary["fix"]:
        for path in (scratch / INPUTS_FILE, *sorted((scratch / SOURCE_FOLDER).rglob("*"))):
            if path.is_file():
                outputs.write(path.relative_to(scratch).as_posix(), path.read_bytes())
        outputs.write(FIX, fix_spec(plan, scan.findings, scratch).encode())
    for name, content in pictures.items():
        outputs.write(name, content)
    outputs.write(REPORT, scan_page(scan, pictures).encode(errors="backslashreplace"))
    outputs.write(SCAN, json_bytes(scan.summary))


@torch.no_grad()
def run_scan(
    model: Any,
    data: Any,
    out: str | None,
    *,
    asked: Asked,
    against: Any,
    max_flip_rate: float | None,
    overrides: Mapping[str, Any],
) -> Scan:
    if max_flip_rate is not None and not 0 <= max_flip_rate <= 1:
        raise InputError("--max-flip-rate is a share from 0 to 1. For 2%, write 0.02.")
    if out is not None:
        _check_folder(out)
    is_a_check = against is not None or max_flip_rate is not None
    with TemporaryDirectory(prefix="cct-scan-") as name:
        scratch, pictures = Path(name), dict[str, bytes]()
        plan = plan_scan(model, data, against, asked, overrides, scratch, is_a_check=is_a_check)
        for warning in plan.warnings:
            warn(warning)
        with full_precision(plan.device):
            summary = _measured(plan, max_flip_rate, pictures)
        scan = Scan(summary, None if out is None else Path(out).expanduser())
        if out is not None:
            _write(scan, plan, pictures, scratch)
    return scan
