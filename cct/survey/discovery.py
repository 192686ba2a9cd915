"""Proposes possible shortcuts that nobody labelled, from the pretrained model's features.

Each candidate assigns rows to a few groups by a linear rule at one layer. The best are those
that predict the target in training, and stop doing so on validation.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans2

from cct.core.errors import InputError
from cct.core.labels import Codes, contingency, unit_folds
from cct.data.association import cramers_v
from cct.survey.screen import Sample
from cct.survey.sketch import Discriminant, Matrix, means_by_value, with_ridge

MOST_VALUES = 20
"""The most groups in a discovered concept. More would be too small to measure or to inspect."""
DIRECTIONS = 6
"""This many leading principal components each split the rows into a candidate shortcut.

With more candidates, one is likelier to score best by chance.
"""
REFINEMENTS = 12
"""The limit on EM iterations, which bounds the time spent on a clustering that never settles."""
FEWEST_ROWS = 10
"""A cluster with fewer rows than this is dropped, because its mean is mostly noise."""
COST_OF_A_VALUE = 0.015
"""A candidate shortcut's score drops by this for each group that it splits the rows into.

Finer splits erase more for no gain.
"""
DUPLICATE_ASSOCIATION = 0.6
"""Two candidate shortcuts whose Cramér's V exceeds this count as duplicates.

A lower limit would merge distinct shortcuts.
"""
SHIFT_RIDGE = 0.2
"""The covariance ridge for grouping rows by how class means move from training to held-out data.

Those movements are noisy, so the ridge is large.
"""


@dataclass(frozen=True)
class Proposal:
    layer: str
    kind: str
    rule: Discriminant
    in_training: float
    """The balanced accuracy of predicting the target from the groups, from 0 (chance) to 1."""
    on_validation: float
    """The groups' balanced accuracy on validation, each predicting its class from training."""
    error: float
    """The standard error of the drop in accuracy from training to validation."""

    @property
    def drop(self) -> float:
        return self.in_training - self.on_validation


def _refined(rows: Matrix, codes: Codes) -> Discriminant:
    """Refine a clustering by hard EM for Gaussians with a shared covariance."""
    for _ in range(REFINEMENTS):
        rule = Discriminant.fit(rows, codes, int(codes.max()) + 1)
        before, codes = codes, rule(rows)
        if (before == codes).all():
            break
    return rule


def _from_the_shift(
    layer: str, train: Sample, held_out: Sample, pool: Matrix, classes: int
) -> Iterator[Discriminant]:
    """Yield grouping rules based on how each class's mean moves from training to held-out rows."""
    (seen, counts), (later, later_counts) = (
        means_by_value(each.layers[layer], each.labels.target, classes)
        for each in (train, held_out)
    )
    occurs = (counts > 0) & (later_counts > 0)
    occurs[np.argsort(-counts * occurs)[MOST_VALUES:]] = False
    if occurs.sum() < 2:
        return
    centre, moved = pool.mean(0), seen - later
    means = centre + moved - moved[occurs].mean(0)
    within = train.layers[layer] - seen[train.labels.target]
    for covariance in (within.T @ within / len(within), np.eye(pool.shape[1])):
        start = Discriminant.of(means, with_ridge(covariance, SHIFT_RIDGE), occurs)
        yield start
        yield _refined(pool, start(pool))


def cluster_rules(pool: Matrix, counts: Iterable[int], seed: int) -> Iterator[Discriminant]:
    for count in sorted(counts):
        with warnings.catch_warnings(
            action="ignore"
        ):  # Empty clusters warn, and are dropped later.
            _, codes = kmeans2(pool, min(count, len(pool)), minit="++", seed=seed)
        yield _refined(pool, codes)


def _directions(pool: Matrix) -> Iterator[Discriminant]:
    for component in pool.T[:DIRECTIONS]:
        yield _refined(pool, (component > component.mean()).astype(np.int64))


def _without_rare_values(rule: Discriminant, pool: Matrix) -> Discriminant | None:
    kept = np.bincount(rule(pool), minlength=len(rule.offsets)) >= FEWEST_ROWS
    return Discriminant(rule.weights[:, kept], rule.offsets[kept]) if kept.sum() > 1 else None


def _judged(
    layer: str, kind: str, rule: Discriminant, train: Sample, validation: Sample, classes: int
) -> Proposal:
    seen, later = (
        contingency(each.labels.target, rule(each.layers[layer]), classes, len(rule.offsets))
        for each in (train, validation)
    )
    both = (seen.sum(1) > 0) & (later.sum(1) > 0)
    shares = [each[both] / each[both].sum(1, keepdims=True) for each in (seen, later)]
    count = int(both.sum())
    if count < 2:
        return Proposal(layer, kind, rule, 0.0, 0.0, 1.0)
    is_predicted = np.arange(both.sum())[:, None] == shares[0].argmax(0)
    recalls = [(each * is_predicted).sum(1) for each in shares]
    in_training, afterwards = ((each.sum() - 1) / (count - 1) for each in recalls)
    pooled = (recalls[0] + recalls[1]) / 2
    sizes = 1 / seen[both].sum(1) + 1 / later[both].sum(1)
    error = (pooled * (1 - pooled) * sizes).sum() ** 0.5 / (count - 1)
    return Proposal(layer, kind, rule, float(in_training), float(afterwards), float(error))


def propose(
    train: Sample,
    held_out: Sample,
    validation: Sample,
    pool: Sample,
    classes: int,
    count: int,
    seed: int,
) -> list[Proposal]:
    """Return the `count` likeliest shortcuts, preferring ones that differ from one another.

    Rules are fitted on half of `train`, on `held_out` and on the unlabelled `pool`. They are scored
    on other rows, because on the rows that fitted a rule, noise would pass for a shortcut.
    """
    is_judged = unit_folds(train.labels.units, 2, seed) == 1
    making, judging = train.take(~is_judged), train.take(is_judged)
    proposals = []
    for layer, rows in pool.layers.items():
        families = {
            "shift": _from_the_shift(layer, making, held_out, rows, classes),
            "clusters": cluster_rules(rows, {2, 4, min(classes, MOST_VALUES)}, seed),
            "direction": _directions(rows),
        }
        for kind, rules in families.items():
            for rule in rules:
                if (kept := _without_rare_values(rule, rows)) is not None:
                    proposals.append(_judged(layer, kind, kept, judging, validation, classes))
    if len(proposals) < count:
        raise InputError(
            f"discover: the representative rows give only {len(proposals)} candidates. Add rows, "
            "or lower `discover.count`."
        )
    proposals.sort(key=lambda each: COST_OF_A_VALUE * len(each.rule.offsets) - each.drop)
    codes = [each.rule(pool.layers[each.layer]) for each in proposals]

    def alike(first: int, second: int) -> bool:
        table = contingency(codes[first], codes[second], MOST_VALUES, MOST_VALUES)
        return (cramers_v(table) or 0) > DUPLICATE_ASSOCIATION

    chosen: list[int] = []
    for position in range(len(proposals)):
        if len(chosen) < count and not any(alike(position, other) for other in chosen):
            chosen.append(position)
    chosen += [position for position in range(len(proposals)) if position not in chosen]
    return [proposals[position] for position in chosen[:count]]
