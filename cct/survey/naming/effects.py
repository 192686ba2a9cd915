"""Finds which properties of rows go with each value of a concept, controlling for the class."""

import numpy as np
import pandas as pd

from cct.core.labels import Codes
from cct.survey.sketch import Matrix

LEAST_Z = 3.5
"""A property needs this z-score to describe a concept value. It is high, as dozens are tested."""

LEAST_EFFECT, NEAR_THE_BEST = 0.2, 0.7
"""A property must be 20 points commoner among rows with the concept value than on average.

Its effect must also be at least 70% of the strongest property's.
"""


def value_effects(properties: Matrix, codes: Codes, target: Codes) -> tuple[Matrix, Matrix]:
    """Regress properties on the rows' concept values and classes together.

    Return each value's effect and its z-score, both of shape (values, properties). An effect is
    measured from the mean over the values.
    """
    values = int(codes.max()) + 1
    occurs = np.bincount(codes) > 0
    design = np.c_[np.eye(values)[codes], np.eye(int(target.max()) + 1)[target]]
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    fitted = inverse @ design.T @ properties
    centring = (np.eye(values) - occurs / occurs.sum()) * occurs[:, None]
    freedom = max(1, len(codes) - np.linalg.matrix_rank(design))
    variances = ((properties - design @ fitted) ** 2).sum(0) / freedom
    factors = np.diag(centring @ inverse[:values, :values] @ centring.T)
    effects = centring @ fitted[:values]
    return effects, effects / np.sqrt(np.outer(factors, variances)).clip(min=1e-9)


def descriptions(
    properties: pd.DataFrame, codes: Codes, target: Codes, most: int
) -> list[str | None]:
    """Name, for each value, up to `most` properties that most of its rows have and others lack.

    Of properties that mark a value about equally well, the earlier columns are named.
    """
    has_it, members = properties.to_numpy(float), np.eye(int(codes.max()) + 1)[codes]
    effects, z_scores = value_effects(has_it, codes, target)
    is_typical = members.T @ has_it > members.sum(0)[:, None] / 2
    counts = (z_scores >= LEAST_Z) & (effects >= LEAST_EFFECT) & is_typical
    named = (
        properties.columns[row > NEAR_THE_BEST * row.max()][:most]
        for row in np.where(counts, effects, 0)
    )
    return [" and ".join(each) or None for each in named]
