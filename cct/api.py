"""`cct.sweep`."""

import os
from collections.abc import Mapping
from typing import Any

from cct.results import Results
from cct.spec.loading import SpecLike, load_matrix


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
    values. Bad input raises `InputError`. If no trial meets the constraints, the summary's
    `feasible` is false.
    """
    loaded = load_matrix(
        spec, {**(overrides or {}), **({} if trials is None else {"search.trials": trials})}
    )
    from cct.search.sweep import default_folder, run_sweep

    return run_sweep(loaded, default_folder(loaded) if out is None else os.fspath(out), address)
