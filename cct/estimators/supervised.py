"""What the classifier and the regressor share: the user's own model, and scoring new rows."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from cct.core.console import as_python_warnings, collecting_warnings, quiet
from cct.core.errors import InputError
from cct.core.labels import MISSING, Value
from cct.data.codes import read_units
from cct.data.modalities.modality import take
from cct.data.modalities.table import TableEncoder
from cct.data.splits import SHARES as SPLIT_SHARES
from cct.data.splits import carve
from cct.data.tables.class_names import named_values
from cct.data.tables.dialect import Dialect
from cct.estimators.base import ConceptEstimator, Data
from cct.estimators.budget import shares_for
from cct.estimators.inputs import (
    Concepts,
    as_frame,
    as_weights,
    columns_of,
    input_columns,
    unused_name,
    with_concepts,
)
from cct.estimators.own_model import OwnModel
from cct.metrics import metric_of
from cct.metrics.assessment import Assessment
from cct.metrics.certificate import Certificate, certificate
from cct.metrics.readability import ProbedMetric
from cct.model.evaluate import predictions_on, read_labels
from cct.nn.context import Context
from cct.spec.loader import load_matrix
from cct.spec.schema import Bound
from cct.workflows.new_head.planning.certifying import with_large_test
from cct.workflows.new_head.planning.given_scores import with_fixed_head


@dataclass(frozen=True)
class _Plain:
    """The fallback when no concept is given: the user's model, or boosted trees on the columns."""

    encoder: TableEncoder | None
    model: OwnModel

    def scores(self, frame: pd.DataFrame) -> NDArray[np.float64]:
        return self.model.scores(_encoded(frame, self.encoder))


def _encoded(frame: pd.DataFrame, encoder: TableEncoder | None) -> pd.DataFrame:
    return frame if encoder is None else pd.DataFrame(encoder(frame).numpy())


@dataclass(frozen=True)
class Evaluation:
    """What a fitted estimator does on new labelled rows. Its `evaluate` returns this.

    Attributes:
        rows: The number of rows that were scored.
        metrics: Each metric's `mean`, and the `low` and `high` ends of its 95% interval.
        certificate: Whether these rows prove the fairness bounds, as in `certificate_`.

    >>> import cct
    >>> rows = pd.read_csv(rows_file)
    >>> approved = rows.pop("approved")
    >>> model = cct.ConceptClassifier("branch", constraints={"dp_gap": {"max": 0.3}})
    >>> found = model.fit(rows[60:], approved[60:]).evaluate(rows[:60], approved[:60])
    >>> found.rows, list(found.certificate["upper"])
    (60, ['dp_gap'])
    """

    rows: int
    metrics: dict[str, dict[str, float]]
    certificate: Certificate | None


class ConceptPredictor(ConceptEstimator):
    _own: OwnModel | None

    def __init__(
        self,
        concepts: Any = None,
        *,
        estimator: Any = None,
        constraints: Mapping[str, Any] | None = None,
        objectives: Any = None,
        trials: int | None = None,
        overrides: Mapping[str, Any] | None = None,
        folder: str | os.PathLike[str] | None = None,
        address: str | None = None,
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            concepts,
            constraints=constraints,
            objectives=objectives,
            trials=trials,
            overrides=overrides,
            folder=folder,
            address=address,
            random_state=random_state,
        )
        self.estimator = estimator

    def _checked(self, rows: Any, y: Any) -> tuple[pd.DataFrame, NDArray[Any]]:
        values = validate_data(self, y=y, y_numeric=is_regressor(self))
        frame = as_frame(self, rows, reset=True)
        check_consistent_length(frame, values)
        return frame, values

    def _fit_target(
        self, frame: pd.DataFrame, target: pd.Series, concepts: Any, sample_weight: Any, trees: Any
    ) -> bool:
        """Run the sweep and return True, or fit a plain model if there is no concept."""
        is_alike = is_regressor if is_regressor(self) else is_classifier
        if self.estimator is not None and not (
            hasattr(self.estimator, "__sklearn_tags__") and is_alike(self.estimator)
        ):
            kind = "regressor" if is_regressor(self) else "classifier"
            raise InputError(
                f"estimator: {self.estimator!r:.80} is no scikit-learn {kind}. Give one."
            )
        weights, self._own, self.certificate_ = as_weights(sample_weight, frame), None, None
        is_swept = self._fit(frame, target, concepts, weights)
        if is_swept:
            assert self.results_ is not None
            assert self.results_.summary is not None
            self.certificate_ = self.results_.summary["winner"].get("certificate")
            if self._own:
                self._optional = [n for n in self._optional if n not in self._own.columns]
        elif self.estimator is None:
            dialect = Dialect(as_typed=True)
            types = {str(name): dialect.type_of(column) for name, column in frame.items()}
            encoder = TableEncoder.fit(frame, types, dialect)
            encoded = _encoded(frame, encoder)
            plain = OwnModel.of(
                trees, encoded, list(encoded), False, getattr(self, "classes_", None)
            )
            self._plain = _Plain(encoder, plain.fitted(encoded, target, weights))
        else:
            self._own = self._own_model(frame, list(frame)).fitted(frame, target, weights)
            self._plain = _Plain(None, self._own)
        self.estimator_ = self._own and self._own.estimator
        return is_swept

    def _own_model(self, frame: pd.DataFrame, inputs: list[str]) -> OwnModel:
        has_names, classes = hasattr(self, "feature_names_in_"), getattr(self, "classes_", None)
        return OwnModel.of(self.estimator, frame, inputs, has_names, classes)

    def _are_vectors(self, inputs: pd.DataFrame) -> bool:
        return self.estimator is None and super()._are_vectors(inputs)

    def _with_own_scores(
        self, table: pd.DataFrame, frame: pd.DataFrame, concepts: Concepts, target: Any, data: Data
    ) -> tuple[pd.DataFrame, Data]:
        if self.estimator is None:
            return table, data
        # The spec is checked first, since fitting the user's model may take long.
        request = self._request(data | {"scores": "score"}, concepts)
        spec = load_matrix(request, {**(self.overrides or {})}).shared
        with_fixed_head(with_large_test(spec))
        if spec.data.split or spec.data.files():
            raise InputError("overrides: with `estimator`, cct draws the splits. Remove yours.")
        shares = SPLIT_SHARES | (spec.data.shares or shares_for(spec.constraints, len(table)))
        units = read_units(table, spec.data.group)
        labels = [pd.factorize(table[name])[0] for name in columns_of(concepts) if name in table]
        tested = [sum(shares.values()) - shares["test"], shares["test"]]
        is_test = carve(units, [target.to_numpy(), *labels], tested, data["seed"]) == 1
        weights = table[data["weight"]].to_numpy() if "weight" in data else None
        inputs = [
            n for n in input_columns(frame, concepts) if n not in (*spec.data.drop, spec.data.group)
        ]
        self._own, scores = self._own_model(frame, inputs).cross_fitted(
            frame, target, weights, units, is_test
        )
        classes = list(map(str, self._class_values()))
        self._scores = [
            unused_name(None, f"score {name}".strip(), table) for name in classes or [""]
        ]
        split = unused_name(None, "split", table)
        added = dict(zip(self._scores, scores.T, strict=True))
        named = dict(zip(classes, self._scores, strict=True)) if classes else self._scores[0]
        table = table.assign(**added, **{split: np.where(is_test, "test", "train")})
        return table, data | {"scores": named, "split": split}

    def _class_values(self) -> list[Value]:
        """List the classes as the sweep names them, in the order of `classes_`."""
        names = list(map(str, getattr(self, "classes_", ())))
        return named_values(list(range(len(names))), names)

    def _batch_of(self, frame: pd.DataFrame) -> Any:
        if self._own is None or self.results_ is None:
            return super()._batch_of(frame)
        return frame.assign(**dict(zip(self._scores, self._own.scores(frame).T, strict=True)))

    def _target_column(self, y: Any) -> NDArray[Any]:
        return np.asarray(column_or_1d(y))

    def evaluate(
        self, X: Any, y: Any, concepts: Any = None, sample_weight: Any = None
    ) -> Evaluation:
        """Score new labelled rows, and test on them whether the fairness bounds still hold.

        The concepts' labels are columns of `X` or are given as `concepts`, as in `fit`.
        """
        batch, model = self._batch(X), self.model_
        if self.results_ is None:
            raise InputError("This model was fitted without a concept. Use `score`.")
        given = X if isinstance(X, pd.DataFrame) else as_frame(self, X, reset=False)
        table, _ = with_concepts(given.reset_index(drop=True), self._concepts, concepts)
        check_consistent_length(table, y)
        layout, weights = model.layout, as_weights(sample_weight, table)
        table = table.assign(**{layout.target: self._target_column(y)})
        if weights is not None:
            layout = replace(layout, weight=layout.weight or unused_name(None, "weight", table))
            table = table.assign(**{str(layout.weight): weights})
        bounds = {n: Bound(**each) for n, each in self.results_.spec["constraints"].items()}
        with quiet(), collecting_warnings() as said:
            labels = read_labels(replace(model.codebook, layout=layout), table, "X")
        as_python_warnings(said, stacklevel=2)
        scored = labels.target != MISSING
        predictions = predictions_on(
            model,
            model.rows_of(take(batch, scored)),
            labels.take(scored),
            Context(),
            with_probes=any(isinstance(metric_of(name), ProbedMetric) for name in bounds),
        )
        metrics = Assessment(predictions).intervals()
        return Evaluation(int(scored.sum()), metrics, certificate(predictions, bounds))

    def export(self, to: str | os.PathLike[str], format: str = "cct") -> None:
        """Write the fitted model into a new folder, as `cct` or `onnx`."""
        check_is_fitted(self)
        if self._own is not None:
            raise InputError("cct cannot export your own estimator. Save this model with joblib.")
        super().export(to, format)
