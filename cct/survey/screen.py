"""Picks the concepts that are worth searching over, by two tests that take milliseconds each.

A concept is a suspected shortcut if a probe can predict it and its association with the target
differs between training and validation, or if erasing it linearly helps a least-squares head.
The first test also finds what a linear head misses. The second works where validation shares the
training bias, but has every group.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtri, xlogy

from cct.core.labels import MISSING, Codes, Labels, Schema, contingency
from cct.metrics.accuracy import Accuracy
from cct.survey.sketch import Discriminant, Matrix, means_by_value, with_ridge

LEVEL = 0.05
"""The conventional false-positive rate of each test, Bonferroni-corrected over the concepts."""

# With many rows even negligible effects are significant, so each test has a minimum effect size.
LEAST_SHIFT = 0.05
"""The least train-to-validation shift in P(concept | class) that counts, in total variation."""
LEAST_GAIN = 0.005
"""The least gain in validation accuracy from erasing a concept that makes it a suspect."""
LEAST_LEAKAGE = 0.1
"""The least probe accuracy, from 0 (chance) to 1, at which a layer counts as holding a concept."""


@dataclass(frozen=True)
class Sample:
    layers: dict[str, Matrix]
    labels: Labels

    def take(self, chosen: NDArray[np.bool_]) -> "Sample":
        return Sample(
            {n: rows[chosen] for n, rows in self.layers.items()}, self.labels.take(chosen)
        )


def _independent_share(labels: Labels) -> float:
    return len(np.unique(labels.units)) / len(labels)


def _leakage(guesses: Codes, labels: Labels, name: str) -> tuple[float, float]:
    """Return a probe's balanced accuracy, from 0 (chance) to 1, and its null standard error."""
    codes = labels.concepts[name]
    values, counts = np.unique(codes[codes != MISSING], return_counts=True)
    if len(values) < 2:
        return 0.0, 1.0
    recall = np.mean([(guesses[codes == value] == value).mean() for value in values])
    chance = 1 / len(values)
    variance = chance**3 * (1 - chance) * (1 / counts).sum() / _independent_share(labels)
    return float((recall - chance) / (1 - chance)), float(variance**0.5 / (1 - chance))


def _plain_and_squared(rows: Matrix, reference: Matrix) -> tuple[Matrix, Matrix]:
    """Return the features as they are, and with their rescaled squares appended."""
    spread = reference.std(0).clip(min=1e-9)
    return rows, np.concatenate([rows, (rows - reference.mean(0)) ** 2 / spread], axis=1)


def shift(first: Matrix, second: Matrix) -> tuple[float, float]:
    """Compare two contingency tables. Return how far P(value | class) moves, and a G-test's p."""
    both = (first.sum(1) > 0) & (second.sum(1) > 0)
    if not both.any():
        return 0.0, 1.0
    counts = np.stack([first[both], second[both]])
    sizes, pooled = counts.sum(2, keepdims=True), counts.sum(0)
    expected = sizes * pooled / sizes.sum(0)
    statistic = 2 * (xlogy(counts, counts) - xlogy(counts, expected)).sum()
    freedom = int(((pooled > 0).sum(1) - 1).sum())
    moved = abs(np.diff(counts / sizes, axis=0)).sum(2).mean() / 2
    return float(moved), float(chdtrc(freedom, max(0, statistic))) if freedom else 1.0


def _row_weights(labels: Labels, metric: Accuracy) -> Matrix:
    """Weight the rows so that the sum over correctly classified rows approximates the metric."""

    def equal_within(groups: Codes) -> Matrix:
        _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        return 1 / sizes[group] / len(sizes)

    # The rows without a concept's label count as one more of its values.
    shifted = replace(labels, concepts={name: c + 1 for name, c in labels.concepts.items()})
    return np.mean(
        [equal_within(g) for g in metric.groupings(shifted, list(labels.concepts))], axis=0
    )


class _LinearHeads:
    """Fits linear classifiers at one layer, after projecting out concepts' mean differences."""

    def __init__(
        self, layer: str, train: Sample, representative: Sample, validation: Sample, schema: Schema
    ) -> None:
        rows, target = train.layers[layer], train.labels.target
        taught, centre = representative.layers[layer], rows.mean(0)
        means, counts = means_by_value(rows - centre, target, len(schema.classes))
        self._means, self._occurs = means, counts > 0
        within = rows - centre - means[target]
        self._covariance = with_ridge(within.T @ within / len(rows))
        self._scored, self._target = validation.layers[layer] - centre, validation.labels.target
        self._directions = {}
        for concept in schema.concepts:
            codes = representative.labels.concepts[concept.name]
            means, counts = means_by_value(taught, codes, len(concept.values))
            self._directions[concept.name] = means[counts > 0][1:] - means[counts > 0][:1]

    def correct_rows(self, erased: list[str]) -> Matrix:
        width = len(self._covariance)
        directions = np.concatenate([np.zeros((0, width)), *(self._directions[n] for n in erased)])
        left = np.linalg.qr(directions.T, mode="complete").Q[:, min(len(directions), width - 1) :]
        head = Discriminant.of(self._means @ left, left.T @ self._covariance @ left, self._occurs)
        return (head(self._scored @ left) == self._target).astype(np.float64)


def _gain(change: Matrix, units: Codes) -> tuple[float, float]:
    """Return the total change in accuracy and its z-score, treating related rows as a cluster."""
    by_unit = np.bincount(np.unique(units, return_inverse=True)[1], change)
    return float(change.sum()), float(change.sum() / max((by_unit**2).sum() ** 0.5, 1e-12))


def screen(
    train: Sample, representative: Sample, validation: Sample, schema: Schema, metric: Accuracy
) -> dict[str, dict[str, Any]]:
    """Test each concept, and return its statistics and whether it is a suspected shortcut."""
    layers, searched = list(train.layers), schema.names("search")
    least_z = -ndtri(LEVEL / max(1, len(searched)) / len(layers))
    taught, scored = (
        {
            layer: _plain_and_squared(rows, representative.layers[layer])
            for layer, rows in each.layers.items()
        }
        for each in (representative, validation)
    )
    found: dict[str, dict[str, Any]] = {}
    for concept in schema.concepts:
        name, values = concept.name, len(concept.values)
        # Squared features let a linear probe detect a concept that changes only the variance.
        probes = {
            (layer, form): Discriminant.fit(
                forms[form], representative.labels.concepts[name], values
            )
            for layer, forms in taught.items()
            for form in (0, 1)
        }
        by_form = {
            (layer, form): _leakage(probe(scored[layer][form]), validation.labels, name)
            for (layer, form), probe in probes.items()
        }
        read = {layer: max(by_form[layer, 0], by_form[layer, 1]) for layer in layers}
        best = max(layers, key=lambda layer: by_form[layer, 0])
        readable_at = [
            layer
            for layer, (leakage, error) in read.items()
            if leakage >= max(LEAST_LEAKAGE, least_z * error)
        ]
        is_labelled = (train.labels.concepts[name] != MISSING).any()
        tables = [
            _independent_share(each.labels)
            * contingency(
                each.labels.target,
                each.labels.concepts[name] if is_labelled else probes[best, 0](each.layers[best]),
                len(schema.classes),
                values,
            ).astype(np.float64)
            for each in (train, validation)
        ]
        moved, chance = shift(*tables)
        found[name] = {
            "leakage": {layer: leakage for layer, (leakage, _) in read.items()},
            "readable_at": readable_at,
            "shift": moved,
            "gain": None,
            "suspect": name in searched
            and bool(readable_at)
            and moved >= LEAST_SHIFT
            and chance * len(searched) < LEVEL,
        }

    if not searched:
        return found
    weights, suppressed = _row_weights(validation.labels, metric), list(schema.names("suppress"))
    shifted = [name for name in searched if found[name]["suspect"]]
    for layer in layers:
        heads = _LinearHeads(layer, train, representative, validation, schema)
        for name in searched:
            # Erase the other likely shortcuts too: while one remains, the head would use it.
            others = [*suppressed, *(other for other in shifted if other != name)]
            change = weights * (heads.correct_rows([*others, name]) - heads.correct_rows(others))
            gain, z = _gain(change, validation.labels.units)
            found[name]["gain"] = max(gain, -1 if layer == layers[0] else found[name]["gain"])
            found[name]["suspect"] |= bool(gain >= LEAST_GAIN and z > least_z)
    return found
