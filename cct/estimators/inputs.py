"""From scikit-learn's `X`, and the concepts' labels, to the table that a sweep reads."""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from cct.core.errors import InputError, not_one_of
from cct.data.tables.dialect import Dialect
from cct.data.weights import read_weights

Concepts = dict[str, dict[str, Any]]
"""Maps each concept's name to its settings, as the `concepts` section of a spec does."""


Weights = NDArray[np.float64] | None


def unused_name(wanted: Any, otherwise: str, taken: Container[str]) -> str:
    name = wanted if isinstance(wanted, str) and wanted.strip() else otherwise
    while name in taken:
        name += "_"
    return name


def _as_numbers(column: pd.Series) -> pd.Series:
    """Restore a column's numbers, which NumPy turns into text if any other column is text."""
    with suppress(ValueError):
        return column.astype(float)
    return column


def as_frame(estimator: Any, rows: Any, *, reset: bool) -> pd.DataFrame:
    """Check `rows` as scikit-learn does, and name unnamed columns x0, x1 and so on."""
    rows = rows.to_pandas() if hasattr(rows, "to_pandas") else rows
    is_mixed = isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "OU"
    if isinstance(rows, pd.DataFrame) or (is_mixed and any(isinstance(c, str) for c in rows.flat)):
        validate_data(estimator, rows, reset=reset, skip_check_array=True)
        # The copy joins a wide table's columns, so that pandas does not warn when more are added.
        frame = pd.DataFrame(rows).infer_objects().reset_index(drop=True).copy()
        if isinstance(rows, np.ndarray) and rows.dtype.kind == "U":
            frame = frame.apply(_as_numbers)
    else:
        rows = validate_data(
            estimator, rows, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )
        frame = pd.DataFrame(rows.toarray() if issparse(rows) else rows)
    numbered = [f"x{place}" for place in range(frame.shape[1])]
    return frame.set_axis(list(getattr(estimator, "feature_names_in_", numbered)), axis="columns")


def _long_forms(concepts: Any) -> dict[Any, dict[str, Any]]:
    if concepts is None:
        return {}
    if not isinstance(concepts, Mapping):
        concepts = dict.fromkeys([concepts] if np.isscalar(concepts) else concepts, "suppress")
    return {
        name: {"role": "suppress", **each} if isinstance(each, Mapping) else {"role": each}
        for name, each in concepts.items()
    }


def _labels(given: Any, named: list[Any], frame: pd.DataFrame) -> pd.DataFrame:
    """Return the concept labels passed to `fit` as a table with one column for each concept.

    Unnamed columns take those concept names in `named` that are not columns of `frame`.
    """
    if isinstance(given, Mapping):
        given = pd.DataFrame({name: np.asarray(each, object) for name, each in given.items()})
        if len(given) != len(frame):
            raise InputError(
                f"concepts has {len(given):,} labels for {len(frame):,} rows. Give one for each "
                "row. Cross-validation splits a DataFrame of labels, but not a dict."
            )
    labels = pd.DataFrame(given).infer_objects().reset_index(drop=True)
    check_consistent_length(frame, labels)
    free = [name for name in named if isinstance(name, str) and name not in frame]
    if len(free) == labels.shape[1] and not set(free) & set(labels):
        return labels.set_axis(free, axis="columns")
    numbers = [""] if labels.shape[1] == 1 else range(labels.shape[1])
    names = (
        name if isinstance(name, str) else unused_name(None, f"concept{number}", frame)
        for name, number in zip(labels, numbers, strict=True)
    )
    return labels.set_axis(list(names), axis="columns")


def with_concepts(frame: pd.DataFrame, concepts: Any, given: Any) -> tuple[pd.DataFrame, Concepts]:
    """Add the concept labels in `given` to `frame`, and return it with each concept's settings."""
    if hasattr(concepts, "ndim") and not isinstance(concepts, pd.Index):
        raise InputError("concepts: here it names columns. Give labels as fit(X, y, concepts=...).")
    described = {
        frame.columns[name] if isinstance(name, int) and name < frame.shape[1] else name: each
        for name, each in _long_forms(concepts).items()
    }
    if given is not None:
        labels = _labels(given, list(described), frame)
        for name in labels:
            is_column = any(name in each.get("columns", ()) for each in described.values())
            own = {} if is_column else described.setdefault(name, {"role": "suppress"})
            if name not in frame:  # A label outside X is unavailable at prediction time.
                own["input"] = False
        frame = frame.assign(**dict(labels.items()))
    for name, each in described.items():
        if name not in frame and not each.keys() & {"columns", "words", "transform", "pairs"}:
            error = not_one_of("concepts", "column", name, frame.columns)
            raise InputError(f"{error} Or give its labels as fit(X, y, concepts=...).")
    return frame, described


def columns_of(concepts: Concepts) -> list[str]:
    return [column for name, each in concepts.items() for column in each.get("columns") or [name]]


def input_columns(frame: pd.DataFrame, concepts: Concepts) -> list[str]:
    """Name the columns that a model may read: all but those of concepts that are no inputs."""
    kept = {
        n: c for n, c in concepts.items() if c["role"] != "suppress" and c.get("input") is not False
    }
    left_out = set(columns_of(concepts)) - set(columns_of(kept))
    return [name for name in frame if name not in left_out]


def as_weights(given: Any, frame: pd.DataFrame) -> Weights:
    if given is None:
        return None
    weights = column_or_1d(given, dtype=np.float64)
    check_consistent_length(frame, weights)
    read_weights(pd.Series(weights, name="sample_weight"), Dialect())
    return np.asarray(weights)
