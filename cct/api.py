"""`cct.scan`, `cct.sweep` and `cct.export`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cct.core.console import as_python_warnings, collecting_warnings
from cct.core.process_state import process_state_kept
from cct.data.tables.memory import holding_tables
from cct.records.results import Results
from cct.spec.loader import SpecLike, fixed_budget, load_matrix

if TYPE_CHECKING:
    from cct.workflows.scan.report import Scan


def scan(
    model: Any,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    only: str | Sequence[str] = (),
    skip: str | Sequence[str] = (),
    words: Mapping[str, str | Path | Sequence[str]] | None = None,
    against: Any = None,
    max_flip_rate: float | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> "Scan":
    """Find which concepts a model reacts to, as `cct scan` does.

    Args:
        model: A source such as `hf:NAME`, an exported folder, a loaded model, or a function from
            a list of texts or PIL images to logits or probabilities.
        data: A file or folder, a DataFrame, or a list of texts, pairs of texts or images.
        out: The folder for `scan.json`, `report.html` and `fix.yaml`. Without it, none is written.
        only: The concepts of the catalogue to scan. By default, it is all that apply.
        skip: The concepts to leave out.
        words: Further concepts by name, each as a list of words or its file.
        against: An earlier model, to compare with on the same variants.
        max_flip_rate: The flip rate above which the result's `passed` is false.
        overrides: Values for dotted keys that start with `data.`, `source.` or `scan.`.

    Example:
        >>> texts = [f"It is the film of the year {year}." for year in range(1960, 2000)]
        >>> def shouting(batch):
        ...     return [[0.0, 4.0 * sum(map(str.isupper, text)) - 6] for text in batch]
        >>> found = scan(shouting, texts, only=["letter_case", "punctuation"])
        >>> [(each["concept"], each["verdict"]) for each in found.findings]
        [('letter_case', 'reacts'), ('punctuation', 'no_effect')]
    """
    from cct.workflows.scan.concepts import Asked
    from cct.workflows.scan.run import run_scan

    only, skip = ([each] if isinstance(each, str) else each or () for each in (only, skip))
    with process_state_kept(), collecting_warnings() as said:
        found = run_scan(
            model,
            data,
            None if out is None else os.fspath(out),
            asked=Asked(only, skip, words or {}),
            against=against,
            max_flip_rate=max_flip_rate,
            overrides=overrides or {},
        )
    as_python_warnings(said, 2)
    return found


def sweep(
    spec: SpecLike | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    trials: int | None = None,
    address: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Results:
    """Run a sweep, or go on with the one in `out`, as `cct sweep` does.

    `spec` is a YAML file, a built-in spec's name or a mapping. `overrides` maps dotted keys to
    values. In both, a DataFrame or a Hugging Face data set may stand for a data file. `trials` is
    the total of search trials. `address` names a Ray cluster; one that this process has joined is
    used without it. Bad input raises `InputError`. If no trial meets the constraints, the
    summary's `feasible` is false. Each of the sweep's warnings is also an `InputWarning`.

    >>> moved = {"data.path": rows_file}
    >>> results = sweep(sweep_folder / "spec.yaml", sweep_folder, overrides=moved)
    >>> results.summary["winner"]["suppress"]
    ['branch']
    """
    overrides = {**(overrides or {}), **fixed_budget(trials)}
    with holding_tables(spec, overrides) as given, process_state_kept():
        loaded = load_matrix(*given)
        from cct.executors.ray.ray_executor import RayExecutor
        from cct.run.sweep import default_folder, run_sweep
        from cct.workflows import workflow_for

        folder = default_folder(loaded) if out is None else os.fspath(out)
        with collecting_warnings() as said:
            results = run_sweep(
                loaded, workflow_for(loaded.shared.space)(), folder, RayExecutor(address)
            )
    assert results.summary is not None
    answers = results.summary.get("sweeps", [results.summary])
    as_python_warnings([*said, *(text for each in answers for text in each["warnings"])], 2)
    return results


def export(
    folder: str | os.PathLike[str],
    to: str | os.PathLike[str],
    *,
    trial: str = "winner",
    format: str = "cct",
) -> None:
    """Write one of a sweep's models into the new folder `to`, as `cct export` does.

    >>> export(edited_folder, new_folder, format="hf")
    >>> (new_folder / "config.json").is_file()
    True
    """
    with process_state_kept():
        from cct.run.export import export_trial
        from cct.workflows import workflow_at

        location = os.fspath(folder)
        export_trial(location, trial, Path(to), format, workflow_at(location)())
