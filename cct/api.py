"""`cct.sweep` and `cct.export`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cct.core.console import as_python_warnings, collecting_warnings
from cct.core.process_state import process_state_kept
from cct.data.tables.memory import holding_tables
from cct.records.results import Results
from cct.spec.loader import SpecLike, fixed_budget, load_matrix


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
