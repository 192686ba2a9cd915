"""The scikit-learn transformer that erases concepts from features."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from cct.estimators.base import ConceptEstimator
from cct.estimators.inputs import as_frame


class ConceptEraser(TransformerMixin, ConceptEstimator):  # type: ignore[misc]
    """A transformer that removes the concepts from features, and keeps what it can of the rest.

    `fit` ignores y. Numbers come back in their own columns and units. A table with categories or
    missing values comes back as numeric features.

    Args:
        concepts: The columns of X to suppress, or a mapping from names to roles as in a spec.
            Labels that are not in X are given to `fit` as `concepts`.
        constraints: Bounds on metrics, such as `{"leakage": {"max": 0.1}}`.
            If no model meets them, `fit` raises `cct.SweepError`.
        objectives: The metrics to optimise, the most important first.
        trials: The number of models to try. The default is 4.
        overrides: Any other keys of a spec, such as `{"space.method": "leace"}`.
        folder: A folder in which to keep the sweep and its report. By default no file is left.
        address: The address of a Ray cluster. By default the sweep runs in this process.
        random_state: The seed of the splits and of the search.

    >>> labels = np.arange(400) % 2
    >>> vectors = np.random.default_rng(0).normal(size=(400, 6)) + 3 * labels[:, None]
    >>> erased = ConceptEraser(trials=2).fit_transform(vectors, concepts=labels)
    >>> bool(abs(erased[::2].mean(0) - erased[1::2].mean(0)).max() < 0.5)
    True
    """

    _task = "none"
    _widest_table = 0

    def fit(self, X: Any, y: Any = None, concepts: Any = None) -> Self:
        frame, self._names = as_frame(self, X, reset=True), None
        if self._fit(frame, None, concepts):
            width = self.model_.features(self._batch_of(frame[:1])).shape[1]
            self._names = self._vector or []
            if len(self._names) != width:
                self._names = [f"concepteraser{place}" for place in range(width)]
        return self

    @torch.no_grad()
    def transform(self, X: Any) -> NDArray[Any]:
        batch = self._batch(X)
        if self.model_ is None:
            return batch.to_numpy(copy=True)
        is_single = getattr(X, "dtype", None) == np.float32
        features = self.model_.features(batch).numpy().astype(np.float64)
        if self._names == self._vector:
            features += self.model_.encoder.origin or 0
        return features.astype(np.float32) if is_single else features

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        own = OneToOneFeatureMixin.get_feature_names_out(self)
        renamed = dict(zip(own, given, strict=True))
        return np.array([renamed.get(name, name) for name in self._names or own], object)
