"""The user's own scikit-learn model, whose scores a sweep then adjusts.

It is fitted and kept here, and never enters the sweep's store. The sweep sees only its scores.
"""

import inspect
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from cct.core.errors import InputError, InputWarning, listing
from cct.core.labels import Codes
from cct.data.splits import carve
from cct.metrics.intervals.bounds import Numbers

FOLDS = 5
"""Scores come from fits on the other folds. More would be nearer to the final fit, but slower."""

LEAST_PROBABILITY = 1e-6
"""Probabilities are raised to this, since one of zero has no logit and could never be shifted."""


def _weight_argument(estimator: Any) -> str:
    if isinstance(estimator, Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_argument(last)}"
    taken = inspect.signature(estimator.fit).parameters
    if "sample_weight" not in taken and all(p.kind != p.VAR_KEYWORD for p in taken.values()):
        raise InputError(
            f"estimator: {type(estimator).__name__} takes no sample_weight. Use another, or fit it "
            "yourself and wrap it in sklearn.frozen.FrozenEstimator."
        )
    return "sample_weight"


@dataclass(frozen=True)
class OwnModel:
    estimator: Any
    columns: list[str]
    has_names: bool
    """Whether the user's rows have column names. If not, the estimator gets an array."""
    classes: NDArray[Any] | None
    """Each class as the estimator names it, or None if it predicts a number."""

    @classmethod
    def of(
        cls, estimator: Any, frame: pd.DataFrame, inputs: list[str], has_names: bool, classes: Any
    ) -> "OwnModel":
        """Decide what the estimator reads. `inputs` are the columns that are not suppressed."""
        codes = None if classes is None else np.arange(len(classes))
        if not isinstance(estimator, FrozenEstimator):
            return cls(estimator, inputs, has_names, codes)
        columns = list(getattr(estimator, "feature_names_in_", ()))
        if not (columns and set(columns) <= set(frame)):
            reads_all = getattr(estimator, "n_features_in_", None) != len(inputs)
            columns = list(frame) if reads_all else inputs
        if suppressed := [name for name in columns if name not in inputs]:
            warnings.warn(
                f"The fitted estimator reads {listing(suppressed)}, so predictions will need it "
                "and depend on it directly. To avoid that, fit the estimator without it.",
                InputWarning,
                stacklevel=4,
            )
        if classes is None or set(classes) <= set(estimator.classes_):
            return cls(estimator, columns, has_names, classes)
        if not np.array_equal(estimator.classes_, range(len(classes))):
            raise InputError(
                f"estimator: it knows the classes {listing(estimator.classes_)}, and y has "
                f"{listing(classes)}. Give y as the estimator was given it."
            )
        return cls(estimator, columns, has_names, codes)

    def _rows(self, frame: pd.DataFrame) -> Any:
        return frame[self.columns] if self.has_names else frame[self.columns].to_numpy()

    def fitted(self, frame: pd.DataFrame, target: pd.Series, weights: Numbers | None) -> "OwnModel":
        if isinstance(self.estimator, FrozenEstimator):
            return self
        given = {} if weights is None else {_weight_argument(self.estimator): weights}
        estimator = clone(self.estimator)
        estimator.fit(self._rows(frame), target.to_numpy(), **given)
        return replace(self, estimator=estimator)

    def scores(self, frame: pd.DataFrame) -> Numbers:
        """Return a logit for each class, or the predicted number, with shape (rows, outputs)."""
        rows, estimator = self._rows(frame), self.estimator
        if self.classes is None:
            return np.asarray(estimator.predict(rows), np.float64).reshape(-1, 1)
        if hasattr(estimator, "decision_function") and not hasattr(estimator, "predict_proba"):
            margins = np.asarray(estimator.decision_function(rows), np.float64)
            logits = margins if margins.ndim == 2 else np.c_[-margins, margins] / 2
        else:
            chances = (
                estimator.predict_proba(rows)
                if hasattr(estimator, "predict_proba")
                else np.asarray(estimator.predict(rows))[:, None] == estimator.classes_
            )
            logits = np.log(np.asarray(chances, np.float64).clip(min=LEAST_PROBABILITY))
        # A fold may lack a rare class.
        by_class = pd.DataFrame(logits[:, : len(estimator.classes_)], columns=estimator.classes_)
        return by_class.reindex(
            columns=self.classes, fill_value=np.log(LEAST_PROBABILITY)
        ).to_numpy()

    def cross_fitted(
        self,
        frame: pd.DataFrame,
        target: pd.Series,
        weights: Numbers | None,
        units: Codes,
        is_test: NDArray[np.bool_],
    ) -> tuple["OwnModel", Numbers]:
        """Fit on the rows outside test, and score each row by a fit that did not learn from it."""

        def fitted_on(rows: NDArray[np.bool_]) -> OwnModel:
            return self.fitted(
                frame[rows], target[rows], None if weights is None else weights[rows]
            )

        final, fold = fitted_on(~is_test), np.full(len(frame), -1)
        scores = final.scores(frame).copy()
        if final is not self:
            fold[~is_test] = carve(units[~is_test], [target.to_numpy()[~is_test]], [1] * FOLDS, 0)
            for each in np.unique(fold[~is_test]):
                own = fold == each
                scores[own] = fitted_on(~is_test & ~own).scores(frame[own])
        return final, scores
