"""The scikit-learn classifier and regressor that avoid relying on given concepts."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from cct.data.tables.class_names import CLASS_NAMES
from cct.estimators.supervised import ConceptPredictor


class ConceptClassifier(ClassifierMixin, ConceptPredictor):  # type: ignore[misc]
    """A classifier that does not rely on given concepts, or limits a fairness gap between groups.

    After `fit`, `model_` is the chosen model and `results_` holds the sweep's records.
    `certificate_` says whether held-out rows prove the fairness bounds.

    Args:
        concepts: The columns of X to suppress, or a mapping from names to roles as in a spec.
            Labels that are not in X are given to `fit` as `concepts`.
        estimator: Your own scikit-learn model, whose outputs are then adjusted. It is cloned and
            fitted, unless it is a `FrozenEstimator`. By default cct trains its own.
        constraints: Bounds on metrics, such as `{"dp_gap": {"max": 0.03}}`.
            If no model meets them, `fit` raises `cct.SweepError`.
        objectives: The metrics to optimise, the most important first.
        trials: The number of models to try. The default is 10, or 2 if a fairness gap on tabular
            data is constrained or optimised.
        overrides: Any other keys of a spec, such as `{"space.method": "leace"}`.
        folder: A folder in which to keep the sweep and its report. By default no file is left.
        address: The address of a Ray cluster. By default the sweep runs in this process.
        random_state: The seed of the splits and of the search.

    >>> rows = pd.read_csv(rows_file)
    >>> model = ConceptClassifier("branch", constraints={"dp_gap": {"max": 0.3}})
    >>> model.fit(rows.drop(columns="approved"), rows["approved"]).classes_.tolist()
    ['no', 'yes']
    """

    _task = "classification"

    def fit(self, X: Any, y: Any, concepts: Any = None, sample_weight: Any = None) -> Self:
        frame, values = self._checked(X, y)
        check_classification_targets(values)
        self.classes_, codes = np.unique(values, return_inverse=True)
        # Pass class indices, so that "NA" is not read as missing and "a" is not merged with "A".
        target = pd.Series(codes, name=getattr(y, "name", None))
        target.attrs[CLASS_NAMES] = list(map(str, self.classes_))
        balance = "balanced" if self._objectives()[:1] == ["balanced_accuracy"] else None
        trees = HistGradientBoostingClassifier(class_weight=balance, random_state=0)
        if self._fit_target(frame, target, concepts, sample_weight, trees):
            self._order = [self.model_.classes.index(each) for each in self._class_values()]
        return self

    def _target_column(self, y: Any) -> NDArray[Any]:
        codes = pd.Index(self.classes_).get_indexer(pd.Index(column_or_1d(y)))
        return np.where(
            pd.isna(column_or_1d(y)), np.nan, np.where(codes < 0, len(self.classes_), codes)
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        batch = self._batch(X)
        if self.model_ is None:
            return np.asarray(softmax(self._plain.scores(batch), 1))
        return self.model_.predict_proba(batch)[:, self._order]

    def predict(self, X: Any) -> NDArray[Any]:
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]


class ConceptRegressor(RegressorMixin, ConceptPredictor):  # type: ignore[misc]
    """A regressor that does not rely on given concepts, or limits a fairness gap between groups.

    After `fit`, `model_` is the chosen model and `results_` holds the sweep's records.
    `certificate_` says whether held-out rows prove the fairness bounds.

    Args:
        concepts: The columns of X to suppress, or a mapping from names to roles as in a spec.
            Labels that are not in X are given to `fit` as `concepts`.
        estimator: Your own scikit-learn model, whose outputs are then adjusted. It is cloned and
            fitted, unless it is a `FrozenEstimator`. By default cct trains its own.
        constraints: Bounds on metrics, such as `{"dp_gap": {"max": 8}}`. A gap is in y's unit.
            If no model meets them, `fit` raises `cct.SweepError`.
        objectives: The metrics to optimise, the most important first.
        trials: The number of models to try. The default is 10, or 2 if a fairness gap on tabular
            data is constrained or optimised.
        overrides: Any other keys of a spec, such as `{"space.method": "leace"}`.
        folder: A folder in which to keep the sweep and its report. By default no file is left.
        address: The address of a Ray cluster. By default the sweep runs in this process.
        random_state: The seed of the splits and of the search.

    >>> rows = pd.read_csv(rows_file)
    >>> model = ConceptRegressor("branch", constraints={"dp_gap": {"max": 8}})
    >>> income = rows.pop("income")
    >>> model.fit(rows, income).predict(rows[:2]).shape
    (2,)
    """

    _task = "regression"

    def fit(self, X: Any, y: Any, concepts: Any = None, sample_weight: Any = None) -> Self:
        frame, values = self._checked(X, y)
        target = pd.Series(values, dtype=float, name=getattr(y, "name", None))
        trees = HistGradientBoostingRegressor(random_state=0)
        self._fit_target(frame, target, concepts, sample_weight, trees)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        batch = self._batch(X)
        if self.model_ is None:
            return self._plain.scores(batch)[:, 0]
        return np.asarray(self.model_.predict(batch), np.float64)
