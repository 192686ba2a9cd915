"""The scikit-learn classifier and regressor that avoid relying on given concepts."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin, is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, validate_data

from cct.data.modalities.table import TableEncoder
from cct.data.tables.class_names import CLASS_NAMES, named_values
from cct.data.tables.dialect import Dialect
from cct.estimators.base import ConceptEstimator
from cct.estimators.inputs import as_frame


@dataclass(frozen=True)
class _Plain:
    """The fallback when no concept is given: gradient-boosted trees on the table's columns."""

    encoder: TableEncoder
    trees: Any

    @classmethod
    def fit(cls, trees: Any, frame: pd.DataFrame, target: pd.Series) -> "_Plain":
        dialect = Dialect(as_typed=True)
        types = {str(name): dialect.type_of(column) for name, column in frame.items()}
        encoder = TableEncoder.fit(frame, types, dialect)
        return cls(encoder, trees.fit(encoder(frame).numpy(), target.to_numpy()))

    def predict(self, frame: pd.DataFrame) -> Any:
        return self.trees.predict(self.encoder(frame).numpy())

    def predict_proba(self, frame: pd.DataFrame) -> Any:
        return self.trees.predict_proba(self.encoder(frame).numpy())


class _Predictor(ConceptEstimator):
    def _checked(self, rows: Any, y: Any) -> tuple[pd.DataFrame, NDArray[Any]]:
        values = validate_data(self, y=y, y_numeric=is_regressor(self))
        frame = as_frame(self, rows, reset=True)
        check_consistent_length(frame, values)
        return frame, values


class ConceptClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """A classifier that does not rely on given concepts, or limits a fairness gap between groups.

    After `fit`, `model_` is the chosen model and `results_` holds the sweep's records.

    Args:
        concepts: The columns of X to suppress, or a mapping from names to roles as in a spec.
            Labels that are not in X are given to `fit` as `concepts`.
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

    def fit(self, X: Any, y: Any, concepts: Any = None) -> Self:
        frame, values = self._checked(X, y)
        check_classification_targets(values)
        self.classes_, codes = np.unique(values, return_inverse=True)
        # Pass class indices, so that "NA" is not read as missing and "a" is not merged with "A".
        target = pd.Series(codes, name=getattr(y, "name", None))
        target.attrs[CLASS_NAMES] = names = list(map(str, self.classes_))
        if self._fit(frame, target, concepts):
            wanted = named_values(list(range(len(names))), names)
            self._order = [self.model_.classes.index(each) for each in wanted]
        else:
            weights = "balanced" if self._objectives()[:1] == ["balanced_accuracy"] else None
            trees = HistGradientBoostingClassifier(class_weight=weights, random_state=0)
            self._plain = _Plain.fit(trees, frame, target)
            self._order = list(range(len(names)))
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        batch = self._batch(X)
        return (self.model_ or self._plain).predict_proba(batch)[:, self._order]

    def predict(self, X: Any) -> NDArray[Any]:
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]


class ConceptRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """A regressor that does not rely on given concepts, or limits a fairness gap between groups.

    After `fit`, `model_` is the chosen model and `results_` holds the sweep's records.

    Args:
        concepts: The columns of X to suppress, or a mapping from names to roles as in a spec.
            Labels that are not in X are given to `fit` as `concepts`.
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

    def fit(self, X: Any, y: Any, concepts: Any = None) -> Self:
        frame, values = self._checked(X, y)
        target = pd.Series(values, dtype=float, name=getattr(y, "name", None))
        if not self._fit(frame, target, concepts):
            self._plain = _Plain.fit(HistGradientBoostingRegressor(random_state=0), frame, target)
        return self

    def predict(self, X: Any) -> NDArray[np.float64]:
        batch = self._batch(X)
        return np.asarray((self.model_ or self._plain).predict(batch), np.float64)
