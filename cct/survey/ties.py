"""Finds a shortcut that every split shares, by the few rows that break it.

A shallow model predicts which class each row looks like. If there is a shortcut, its errors are
rows of one class that have another's shortcut. If there is none, they are merely hard or wrongly
labelled rows, and giving them more weight does harm. Three tests tell these cases apart.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cct.core.labels import Codes, Labels, contingency, unit_folds
from cct.survey.discovery import cluster_rules
from cct.survey.screen import Sample
from cct.survey.sketch import RIDGE, Discriminant, Matrix, with_ridge
from cct.survey.xrm import cross_risk_twins

MOST_BREAKING, FEWEST_BREAKING = 0.15, 15
"""A shortcut fails on at most this share of the rows, and weights need at least this many.

A model that errs more often has found no shortcut: without one, it erred on a fifth or more.
"""

LEAST_DEPTH = 1 / 3
"""The rows that break a shortcut look at least this clearly like the other class.

At 1 they look as much like it as its own rows do. Hard rows lie near the boundary, at about 0.25.
"""

LEAST_LEARNABILITY = 3.0
"""The z-score by which other features must reveal the true class of rows that break a shortcut.

Mislabelled rows fail this test, since nothing in them points to their label.
"""

FOLDS = 4
"""Held-out scores come from this many folds. More would add time, and little accuracy."""

SHALLOW_RIDGE = 1.0
"""With this much shrinkage, a discriminant follows the largest directions, as XRM does."""


@dataclass(frozen=True)
class Tie:
    """A guess of the class that each row looks like, with the evidence that it is a shortcut."""

    kind: str
    """How it was found: `xrm`, `clusters`, or the name of a part of the input."""
    layer: str
    rule: Discriminant
    looks_like: Codes
    """The guess for each row of the sample, from a rule that did not learn from that row."""
    breaking: float
    """The share of the rows that look like another class than their own."""
    depth: float
    learnability: float

    @property
    def obstacle(self) -> str | None:
        """Say which test it fails first, or return None if it passes for a shortcut."""
        if self.breaking > MOST_BREAKING:
            return "weak"
        if self.breaking * len(self.looks_like) < FEWEST_BREAKING:
            return "unbroken"
        if self.depth < LEAST_DEPTH:
            return "hard_rows"
        return "wrong_labels" if self.learnability < LEAST_LEARNABILITY else None


def held_out_scores(
    rows: Matrix, codes: Codes, units: Codes, values: int, ridge: float = RIDGE
) -> Matrix:
    """Score each row by a discriminant that was fitted on the other folds."""
    fold, scores = unit_folds(units, FOLDS, 0), np.zeros((len(rows), values))
    for each in np.unique(fold):
        rule = Discriminant.fit(rows[fold != each], codes[fold != each], values, ridge)
        scores[fold == each] = rule.scores(rows[fold == each])
    # A class that a fold lacks has the score minus infinity.
    return scores.clip(min=scores[np.isfinite(scores)].min())


def _contrasts(scores: Matrix, target: Codes, looks_like: Codes) -> tuple[Matrix, Matrix]:
    """Return, for each breaking row, the score of the class that it looks like over its own.

    Also return the typical value of that difference among the usual rows of that class.
    """
    classes, is_usual = scores.shape[1], looks_like == target
    typical = np.full((classes, classes), np.nan)
    for code in np.unique(target[is_usual]):
        own = scores[is_usual & (target == code)]
        typical[code] = np.median(own[:, [code]] - own, axis=0)
    rows = np.flatnonzero(~is_usual & np.isin(looks_like, target[is_usual]))
    seems, is_ = looks_like[rows], target[rows]
    return scores[rows, seems] - scores[rows, is_], typical[seems, is_]


def class_scores(rows: Matrix, labels: Labels, looks_like: Codes, classes: int) -> Matrix:
    """Return cross-validated class scores, from features with the shortcut's effect subtracted."""
    fold, scores = unit_folds(labels.units, FOLDS, 0), np.zeros((len(rows), classes))
    values = int(looks_like.max()) + 1
    design = np.c_[np.eye(values)[looks_like], np.eye(classes)[labels.target]]
    # Only the class terms are penalised, so what both could explain is credited to the shortcut.
    penalty = np.diag([1e-3] * values + [1.0] * classes)
    for each in np.unique(fold):
        seen, given = rows[fold != each], design[fold != each]
        effects = np.linalg.solve(given.T @ given + penalty, given.T @ seen)
        left = seen - given @ effects
        covariance = with_ridge(left.T @ left / len(left))
        rule = Discriminant.of(effects[values:], covariance, np.ones(classes, bool))
        scores[fold == each] = rule.scores(rows[fold == each] - effects[looks_like[fold == each]])
    return scores


def _learnability(sample: Sample, looks_like: Codes, classes: int, depths: Matrix) -> float:
    """Return the best layer's z-score for telling misclassified rows from their predicted class.

    Only the most confidently misclassified third count, as the rest may just be hard rows.
    """
    is_deep = depths >= np.quantile(depths, 2 / 3)
    found = []
    for rows in sample.layers.values():
        scores = class_scores(rows, sample.labels, looks_like, classes)
        own, typical = _contrasts(scores, sample.labels.target, looks_like)
        gains = (typical - own)[is_deep]
        found.append(gains.mean() / max(gains.std(), 1e-12) * len(gains) ** 0.5)
    return float(max(found))


def judged(kind: str, layer: str, rule: Discriminant, scores: Matrix, sample: Sample) -> Tie:
    """Test the held-out class scores of a shallow model for the marks of a shortcut."""
    target, looks_like = sample.labels.target, scores.argmax(1)
    own, typical = _contrasts(scores, target, looks_like)
    breaking, depth, learnability = float((looks_like != target).mean()), 0.0, 0.0
    if len(own) >= FEWEST_BREAKING and breaking <= MOST_BREAKING:
        depths = own / typical.clip(min=1e-12)
        depth = float(np.median(depths))
        learnability = _learnability(sample, looks_like, scores.shape[1], depths)
    return Tie(kind, layer, rule, looks_like, breaking, depth, learnability)


def ties_in_features(sample: Sample, classes: int, seed: int) -> Iterator[Tie]:
    """Yield two candidate shortcuts for each layer, each a simple classifier of the rows.

    One is trained by cross-risk minimisation. The other clusters the features with k-means, and
    predicts each cluster's commonest class.
    """
    target, units = sample.labels.target, sample.labels.units
    for layer, rows in sample.layers.items():
        twins = cross_risk_twins(rows, target, units, classes, seed)
        yield judged("xrm", layer, twins.rule, twins.held_out, sample)
        (rule,) = cluster_rules(rows, [classes], seed)
        clusters = rule(rows)
        codes = contingency(target, clusters, classes, int(clusters.max()) + 1).argmax(0)[clusters]
        scores = held_out_scores(rows, codes, units, classes, SHALLOW_RIDGE)
        rule = Discriminant.fit(rows, codes, classes, SHALLOW_RIDGE)
        yield judged("clusters", layer, rule, scores, sample)
