"""The scikit-learn transformer that erases concepts from features."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from cct.core.errors import InputError, InputWarning
from cct.core.labels import Codes
from cct.data.modalities.modality import take
from cct.estimators.base import ConceptEstimator
from cct.estimators.batch_effects import GroupMeans, neighbours_kept_within_groups
from cct.estimators.inputs import Weights, as_frame, as_weights, with_concepts
from cct.nn.standardiser import as_vectors

COMPARED_ROWS = 3000
"""The structure that an edit keeps is measured on this many rows, since it takes all distances."""

LEAST_STRUCTURE = 0.8
"""An edit that keeps a smaller share of the neighbours within groups may change clusters."""


class ConceptEraser(TransformerMixin, ConceptEstimator):  # type: ignore[misc]
    """A transformer that removes the concepts from features, and keeps what it can of the rest.

    `fit` ignores y. Numbers come back in their own columns and units. A table with categories or
    missing values comes back as numeric features. `structure_kept_` is the share of a row's
    nearest neighbours within its own group that the edit keeps.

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
    _means: GroupMeans | None
    structure_kept_: float | None

    def fit(self, X: Any, y: Any = None, concepts: Any = None, sample_weight: Any = None) -> Self:
        frame, self._names = as_frame(self, X, reset=True), None
        weights = as_weights(sample_weight, frame)
        if not self._fit(frame, None, concepts, weights):
            return self
        width = self.model_.features(self._batch_of(frame[:1])).shape[1]
        self._names = self._vector or []
        if len(self._names) != width:
            self._names = [f"concepteraser{place}" for place in range(width)]
        self._means, self.structure_kept_ = None, None
        if all(not concept.has_variants for concept in self.model_.codebook.schema.concepts):
            self._fit_with_labels(frame, concepts, weights)
        return self

    def _fit_with_labels(self, frame: pd.DataFrame, concepts: Any, weights: Weights) -> None:
        batch, codes = self._batch_of(frame), self._codes(frame, concepts)
        before = self._features(batch, is_edited=False)
        self._means = GroupMeans.fit(before, codes, weights)
        sample = np.random.default_rng(0).permutation(len(frame))[:COMPARED_ROWS]
        after = self._features(take(batch, sample), is_edited=True)
        self.structure_kept_ = neighbours_kept_within_groups(before[sample], after, codes[sample])
        if self.structure_kept_ < LEAST_STRUCTURE:
            warnings.warn(
                f"Without labels, `transform` keeps {self.structure_kept_:.0%} of a row's nearest "
                "neighbours within its own group, so clusters may change. If you have the labels, "
                "as for a batch effect, `transform(X, concepts=labels)` keeps them all.",
                InputWarning,
                stacklevel=3,
            )

    def _codes(self, frame: pd.DataFrame, given: Any) -> Codes:
        table, _ = with_concepts(frame, self._concepts, given)
        codebook = self.model_.codebook
        return np.stack(
            [codebook.read_concept(n, table) for n in codebook.schema.names("suppress")], 1
        )

    @torch.no_grad()
    def _features(self, batch: Any, *, is_edited: bool) -> NDArray[np.float64]:
        rows = self.model_.rows_of(batch)
        found = (
            self.model_.predictor.representation(rows) if is_edited else as_vectors(rows.features)
        )
        origin = self.model_.encoder.origin if self._names == self._vector else None
        return np.asarray(found.numpy().astype(np.float64) + (origin or 0))

    def transform(self, X: Any, concepts: Any = None) -> NDArray[Any]:
        """Erase the concepts. Given their labels, subtract each group's mean and change no more."""
        batch = self._batch(X)
        if self.model_ is None:
            return batch.to_numpy(copy=True)
        features = self._features(batch, is_edited=concepts is None)
        if concepts is not None:
            if self._means is None:
                raise InputError("concepts: variants define this concept. Give no labels.")
            features = self._means(
                features, self._codes(pd.DataFrame(index=range(len(batch))), concepts)
            )
        return features.astype(np.float32) if getattr(X, "dtype", None) == np.float32 else features

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        given = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        own = OneToOneFeatureMixin.get_feature_names_out(self)
        renamed = dict(zip(own, given, strict=True))
        return np.array([renamed.get(name, name) for name in self._names or own], object)
