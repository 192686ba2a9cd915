"""Writes `fix.yaml`, a commented spec that edits a scan's findings out of the model."""

from pathlib import Path
from typing import Any

from cct.report.pages import percent
from cct.spec.draft_lines import line, one_line
from cct.workflows.scan.plan import INPUTS_FILE, SOURCE_FOLDER, ScanPlan
from cct.workflows.scan.trial import NO_EFFECT, REACTS

Finding = dict[str, Any]

TRAINED_TRIALS = 3
"""For texts, a fix trains two edits of different layers, and then adjusts the better one."""


def is_mended(finding: Finding) -> bool:
    return bool(finding["verdict"] == REACTS and not finding["cannot_be_mended"])


def _concept_lines(plan: ScanPlan, finding: Finding) -> list[str]:
    name, spread = finding["concept"], finding["spread"]["mean"]
    keys = plan.spec.concepts[name].model_dump(mode="json", exclude_defaults=True)
    entry, flips = line(name, keys), percent(finding["flip_rate"]["mean"])
    verb = "reacts" if finding["verdict"] == REACTS else "may react"
    notes = [f"The model {verb} to {finding['title']}: spread {spread:.2f}, {flips} of pairs flip."]
    if finding["cannot_be_mended"]:
        notes.append(f"It is left out. {finding['cannot_be_mended']}")
    elif not is_mended(finding):
        notes.append("The scan is unsure, so it is left out.")
    elif finding["rightful_for"]:
        notes.append(f"Remove it for {finding['rightful_for']}.")
    comments = [f"  # {one_line(note)}" for note in notes]
    return [*comments, entry if is_mended(finding) else f"  # {entry.strip()}"]


def fix_spec(plan: ScanPlan, findings: list[Finding], scratch: Path) -> str:
    """Return the spec. Files that were saved in `scratch` are named as they lie beside it."""
    spec, network, layout = plan.spec, plan.models.scanned, plan.models.inputs.layout
    source = spec.source.model_dump(mode="json", exclude_defaults=True)
    if not network.per_token:
        source.pop("chat", None)
    if plan.model.copy:
        source["name"] = f"{network.library}:{SOURCE_FOLDER}"
    data = spec.data.model_dump(mode="json", exclude_defaults=True)
    data["input"] = layout.inputs if layout.pair else layout.input
    if spec.data.path == scratch / INPUTS_FILE:
        data["path"] = INPUTS_FILE
    is_text = spec.data.kind == "text"
    open_findings = (each for each in findings if each["verdict"] != NO_EFFECT)
    drift = network.output.defaults(spec.data.kind, len(network.classes)).drift
    lines = [
        "# `cct scan` wrote this spec. It edits the findings out of the model's weights.",
        "# Run `cct sweep` on it, and add --dry-run for a preview.",
        line("source", source if len(source) > 1 else source["name"], indent=""),
        "data:",
        *(line(key, value) for key, value in data.items()),
        "",
        "concepts:",
        *(text for finding in open_findings for text in _concept_lines(plan, finding)),
        "",
        "space:",
        line("transfer", "in_place"),
        *([line("method", "trained", "closed forms remove little from texts")] if is_text else []),
        "constraints:",
        line("drift", {"max": drift}, "raise it to remove more, at a higher cost"),
        "search:",
        *([line("trials", TRAINED_TRIALS)] if is_text else []),
        line("baselines", ["original"], "add fine_tuning and random_edit to compare"),
    ]
    return "\n".join(lines) + "\n"
