"""Reading a sweep's folder. This needs neither torch nor Ray."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cct.core.errors import InputError, check_format, listing
from cct.records.damage import damaged, require_keys
from cct.records.folder import JOURNAL, SPEC, SUMMARY, TRIALS, Folder
from cct.records.journal import MATRIX, Journal, read_versioned
from cct.records.trial_table import TABLE_FORMAT
from cct.spec.schema import SPEC_FORMAT
from cct.spec.yaml_text import parse_yaml
from cct.storage.remote import inside, local_copy, shown

SUMMARY_FORMAT = 1
SUMMARY_KEYS = (
    *("trials", "records", "feasible", "test_reads", "objectives", "constraints", "winner"),
    *("baselines", "better_baselines", "concepts", "front", "nearest", "warnings", "data_warnings"),
)
"""The keys that every release has written into every summary."""
DISCOVERED_FORMAT = 1
DISCOVERED_INDEX = "concepts.json"


@dataclass(frozen=True, repr=False)
class Results:
    """What a sweep has recorded so far. `cct.sweep` and `cct.load_results` return it.

    Attributes:
        trials: `trials.parquet`, with one row for each finished trial.
        summary: `summary.json`, or None until the sweep has an answer.
        spec: `spec.yaml`, which has every default filled in.

    >>> results = load_results(sweep_folder)
    >>> results.summary["winner"]["suppress"], len(results.trials)
    (['branch'], 2)
    """

    trials: pd.DataFrame
    summary: dict[str, Any] | None
    spec: dict[str, Any]

    def __repr__(self) -> str:
        summary, title = self.summary or {}, f"Results of {len(self.trials):,} trials"
        if "sweeps" in summary:
            return f"{title} in {len(summary['sweeps'])} sweeps."
        if not summary.get("winner"):
            return f"{title}, with no {'winner' if summary else 'answer yet'}."
        winner = summary["winner"]
        lines = [f"{title}. The winner suppresses {listing(winner['suppress']) or 'nothing'}."]
        for name in dict.fromkeys([*summary["objectives"], *summary["constraints"]]):
            if figure := winner["test"].get(name):
                lines.append(
                    "  {} on test: {mean:.3f} [{low:.3f}, {high:.3f}]".format(name, **figure)
                )
        if found := winner.get("certificate"):
            verdict = "holds" if found["holds"] else "does not hold"
            lines.append(
                f"  The certificate {verdict} at {100 * found['confidence']:g}% confidence."
            )
        return "\n".join(lines)

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        from cct.workflows import notebook_answer

        return notebook_answer(self)


def sweep_specs(results: Results) -> list[dict[str, Any]]:
    """Return the spec of a single sweep, or those of all sweeps of a matrix."""
    return list(results.spec["sweeps"].values()) if "sweeps" in results.spec else [results.spec]


def _joined(cells: list[dict[str, Any]], parts: list[Results]) -> Results:
    """Join the results of a matrix's sweeps, adding columns for each trial's sweep and settings."""
    trials, answers = [], []
    for cell, part in zip(cells, parts, strict=True):
        rows = len(part.trials)
        settings = {f"matrix/{axis}": [value] * rows for axis, value in cell["settings"].items()}
        trials.append(
            pd.concat(
                [pd.DataFrame({"sweep": [cell["folder"]] * rows, **settings}), part.trials], axis=1
            )
        )
        if part.summary is not None:
            answers.append({**cell, **part.summary})
    summary = None
    if len(answers) == len(cells):
        feasible = all(answer["feasible"] for answer in answers)
        summary = {"format": SUMMARY_FORMAT, "feasible": feasible, "sweeps": answers}
    specs = {cell["folder"]: part.spec for cell, part in zip(cells, parts, strict=True)}
    return Results(pd.concat(trials, ignore_index=True), summary, {"sweeps": specs})


def read_summary(folder: Path) -> dict[str, Any] | None:
    if not (folder / SUMMARY).exists():
        return None
    stored = read_versioned(folder / SUMMARY, SUMMARY_FORMAT, *SUMMARY_KEYS)
    return {"format": SUMMARY_FORMAT, **stored}


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Open a finished, running or interrupted sweep or matrix, in a folder or at a URI.

    >>> load_results(sweep_folder).trials["phase"].tolist()
    ['search', 'baseline']
    """
    location = os.fspath(folder)
    with local_copy(location, TRIALS, SUMMARY, SPEC, f"{JOURNAL}/{MATRIX}.json") as path:
        if (cells := Journal(Folder(path, shown(location))).cells()) is not None:
            return _joined(cells, [load_results(inside(location, c["folder"])) for c in cells])
        if not ((path / TRIALS).is_file() and (path / SPEC).is_file()):
            is_sweep = bool(Folder.at(location).files(JOURNAL))
            raise InputError(
                f"{shown(location)} lacks {SPEC} or {TRIALS}. Run the sweep again to rebuild them."
                if is_sweep
                else f"{shown(location)} holds no sweep. Name a folder that was given as --out."
            )
        spec = parse_yaml((path / SPEC).read_bytes(), SPEC)
        if not isinstance(spec, dict) or "format" not in spec:
            raise damaged(path / SPEC, "it is not YAML with a `format`")
        check_format(spec["format"], SPEC_FORMAT, path / SPEC)
        require_keys(spec, ("name", "space", "objectives", "provenance"), path / SPEC)
        try:
            table = pq.read_table(pa.BufferReader((path / TRIALS).read_bytes()))
        except (pa.ArrowException, OSError):
            raise InputError(
                f"{path / TRIALS} is damaged. Run the sweep again to rebuild it from the journal."
            ) from None
        found = (table.schema.metadata or {}).get(b"cct_format")
        check_format(found and int(found), TABLE_FORMAT, path / TRIALS)
        return Results(table.to_pandas(), read_summary(path), spec)
