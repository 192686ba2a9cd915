"""What the estimators share: their parameters, and the sweep that `fit` runs."""

import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from cct.core.console import as_python_warnings, collecting_warnings, quiet
from cct.core.errors import InputError, InputWarning, SweepError
from cct.core.process_state import process_state_kept
from cct.data.tables.class_names import CLASS_NAMES
from cct.data.tables.memory import holding_tables
from cct.estimators.budget import budgets
from cct.estimators.inputs import (
    Concepts,
    Weights,
    as_frame,
    columns_of,
    input_columns,
    unused_name,
    with_concepts,
)
from cct.executors.executor import Executor
from cct.executors.local import LocalExecutor
from cct.metrics import METRICS, family, metric_of
from cct.model.files import write_files
from cct.model.formats import converted
from cct.model.load import load_files
from cct.records.results import Results
from cct.report.no_winner import breaches, equal_odds_ways, only_by_collapsing
from cct.run.export import check_export, trial_model
from cct.run.sweep import run_sweep
from cct.spec.loader import load_matrix
from cct.workflows.new_head.workflow import NewHead

Data = dict[str, Any]
"""The `data` section of a spec."""


class ConceptEstimator(BaseEstimator):  # type: ignore[misc]
    _task: ClassVar[str]
    _widest_table: ClassVar[int] = 256
    """A table with more columns than this is read as vectors, if all are numeric and complete."""
    model_: Any
    results_: Results | None

    def __init__(
        self,
        concepts: Any = None,
        *,
        constraints: Mapping[str, Any] | None = None,
        objectives: Any = None,
        trials: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        address: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.concepts = concepts
        self.constraints = constraints
        self.objectives = objectives
        self.trials = trials
        self.overrides = overrides
        self.folder = folder
        self.address = address
        self.random_state = random_state

    def set_params(self, **params: Any) -> Self:
        bounds = params.get("constraints")
        if isinstance(bounds, Mapping) and self.constraints != bounds:
            warnings.warn(
                "A looser bound always scores higher, so a search over `constraints` picks the "
                "loosest. Choose the bound yourself, or score by `evaluate`.",
                InputWarning,
                stacklevel=2,
            )
        super().set_params(**params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "results_")

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as its exported files, which also hold a user's own modules."""
        state = dict(super().__getstate__())
        return state | {"model_": None} if "_files" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_files" in state:
            self.model_ = load_files(self._files)

    def _fit(
        self, frame: pd.DataFrame, target: pd.Series | None, given: Any, weights: Weights = None
    ) -> bool:
        """Run the sweep if a concept is named or is to be discovered, and return whether it ran."""
        for stale in ("results_", "_files", "_about"):
            self.__dict__.pop(stale, None)
        table, concepts = with_concepts(frame, self.concepts, given)
        if not concepts and not (self.overrides or {}).get("discover"):
            self._check_needs_no_concept()
            warnings.warn(
                "No concept is named or passed to fit, so nothing is suppressed.", InputWarning, 3
            )
            self._optional, self._vector = [], None
            self.model_ = self.results_ = None
            return False
        labels = columns_of(concepts)
        inputs = input_columns(frame, concepts)
        if not self._are_vectors(frame[inputs]):
            # Drop non-numeric concept columns, so that a wide numeric table is read as vectors.
            inputs = [n for n in inputs if n not in labels or frame[n].dtype.kind in "fiub"]
        data: dict[str, Any] = {"task": self._task, "split": False}
        self._vector = inputs if self._are_vectors(frame[inputs]) else None
        seed = self.random_state
        seed = int(seed if isinstance(seed, int) else check_random_state(seed).randint(2**31))
        if weights is not None:
            data["weight"] = unused_name(None, "sample_weight", table)
            table = table.assign(**{data["weight"]: weights})
        table, data = self._with_own_scores(table, frame, concepts, target, data | {"seed": seed})
        if self._vector:
            data |= {"kind": "features", "input": unused_name(None, "vector", table)}
            vectors = list(self._batch_of(frame))
            table = table.drop(columns=[name for name in inputs if name not in labels])
            table = table.assign(**{data["input"]: vectors})
        if target is not None:
            data["target"] = name = unused_name(target.name, "target", table)
            table = table.assign(**{name: target})
            table.attrs = {CLASS_NAMES: {name: target.attrs[CLASS_NAMES]} if target.attrs else {}}
        self._sweep({"path": table, **data}, concepts, seed)
        self._concepts = concepts
        read = self._vector or [*self.model_.codebook.input_columns, *self.model_.layout.inputs]
        self._optional = [name for name in frame if name not in read]
        return True

    def _with_own_scores(
        self, table: pd.DataFrame, frame: pd.DataFrame, concepts: Concepts, target: Any, data: Data
    ) -> tuple[pd.DataFrame, Data]:
        """Add the scores of the user's own model, if there is one."""
        return table, data

    def _check_needs_no_concept(self) -> None:
        given = [key for key in self.overrides or () if key.startswith("constraints")]
        if self.constraints or given:
            raise InputError("constraints need a concept. Name one in `concepts`.")
        for name in self._objectives():
            if family(name) not in METRICS or metric_of(name).scope != "overall":
                raise InputError(f"objectives: {name} needs a concept. Name one in `concepts`.")

    def _objectives(self) -> list[str]:
        given = (self.overrides or {}).get("objectives", self.objectives) or []
        return [given] if isinstance(given, str) else list(given)

    def _are_vectors(self, inputs: pd.DataFrame) -> bool:
        return (
            "data.kind" not in (self.overrides or {})
            and inputs.shape[1] > self._widest_table
            and all(dtype.kind in "fiub" for dtype in inputs.dtypes)
            and not inputs.isna().any(axis=None)
        )

    def _request(self, data: Data, concepts: Concepts) -> dict[str, Any]:
        spec: dict[str, Any] = {"name": type(self).__name__, "data": data, "concepts": concepts}
        return spec | {"constraints": self.constraints, "objectives": self.objectives}

    def _sweep(self, data: dict[str, Any], concepts: Concepts, seed: int) -> None:
        spec = self._request(data, concepts)
        given = {"data.seed": seed, "search.seed": seed}
        given |= {} if self.address else {"resources.cpu": torch.get_num_threads()}
        given |= {} if self.trials is None else {"search.trials": int(self.trials)}
        with ExitStack() as stack:
            spec, given = stack.enter_context(
                holding_tables(spec, given | {**(self.overrides or {})})
            )
            stack.enter_context(process_state_kept())
            stack.enter_context(quiet())
            out = os.fspath(self.folder or stack.enter_context(TemporaryDirectory(prefix="cct-")))
            said = stack.enter_context(collecting_warnings())
            for settings in budgets(load_matrix(spec, given), given, data["path"]):
                matrix = load_matrix(spec, settings | given)
                workflow = NewHead(is_brief=not self.folder)
                results = run_sweep(matrix, workflow, out, self._executor())
                summary = results.summary
                if summary and summary["winner"]:
                    self._files, self._about = trial_model(out, "winner", workflow)
                if summary and (summary["winner"] or summary.get("uncertified")):
                    break
        assert summary is not None
        as_python_warnings([*said, *summary["warnings"]], stacklevel=4)
        if not summary["winner"]:
            raise _no_winner(summary)
        self.model_, self.results_ = load_files(self._files), results

    def _executor(self) -> Executor:
        if self.address is None:
            return LocalExecutor()
        from cct.executors.ray.ray_executor import RayExecutor

        return RayExecutor(self.address)

    def _batch(self, rows: Any) -> Any:
        """Convert rows to the model's input. Columns that it does not read may be left out."""
        check_is_fitted(self)
        names = list(getattr(self, "feature_names_in_", ()))
        if isinstance(rows, pd.DataFrame) and set() < set(names) - set(rows) <= set(self._optional):
            rows = rows.reindex(columns=[*names, *(name for name in rows if name not in names)])
        return self._batch_of(as_frame(self, rows, reset=False))

    def _batch_of(self, frame: pd.DataFrame) -> Any:
        dtypes = {getattr(each, "numpy_dtype", each) for each in frame[self._vector or []].dtypes}
        return (
            frame[self._vector].to_numpy(np.result_type(np.float32, *dtypes))
            if self._vector
            else frame
        )

    def export(self, to: str | os.PathLike[str], format: str = "cct") -> None:
        """Write the fitted model into a new folder, as `cct` or `onnx`."""
        check_is_fitted(self)
        if self.results_ is None:
            raise InputError("This model was fitted without a concept. Save it with joblib.")
        check_export(self._about.spec, Path(to), format)
        with process_state_kept():
            write_files(converted(self._files, format, self._about), Path(to))


def _no_winner(summary: dict[str, Any]) -> SweepError:
    if summary.get("uncertified"):
        return SweepError(summary["uncertified"]["reason"])
    if summary["collapsed"]:
        return SweepError(only_by_collapsing(summary))
    if not summary["nearest"]:
        return SweepError(
            "Every model failed, or gives all rows one label. Check that X can tell y. If a class "
            'is rare, set objectives=["balanced_accuracy"].'
        )
    return SweepError(
        f"No model met the constraints. For the nearest, "
        f"{breaches(summary, summary['nearest'][0])}. Loosen them, give more rows, merge a "
        f"concept's rare values, or raise `trials`. {equal_odds_ways(summary)}".strip()
    )
