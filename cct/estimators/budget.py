"""The scikit-learn estimators' default sweep settings, which are small so that `fit` is quick."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import pandas as pd

from cct.core.errors import InputError
from cct.data.kinds import kind_of
from cct.metrics import METRICS, family, metric_of
from cct.metrics.certificate import confidence_of
from cct.metrics.fairness import GapMetric, MaximalCorrelation
from cct.spec.matrix import Matrix
from cct.spec.schema import Bound
from cct.workflows.new_head.planning import certifying
from cct.workflows.new_head.target_kinds import TARGET_KINDS
from cct.workflows.new_head.trial.adjusting import MOST_LEAVES, leaves_for
from cct.workflows.new_head.workflow import NewHead

SHARES = {"train": 0.6, "representative": 0.2, "validation": 0.1, "test": 0.1}
"""The share of rows in each split. `representative` is the split that edits are fitted on.

An estimator is wanted for its model, so most rows go to training and few to scoring.
"""
VALIDATION_ROWS, LARGEST_VALIDATION = 300, 0.3
"""A small table lends validation this many rows, up to this share, so that rare groups are scored.

It costs nothing, since the chosen model learns from them too.
"""
GAP_TRIALS, ERASURE_TRIALS, OTHER_TRIALS = 2, 4, 10
"""The default numbers of trials: for a fairness metric on a table, for erasure, and otherwise.

They are small because the caller waits for `fit`. More trials may find a better model.
"""
TRIALS_BEFORE_GIVING_UP = 20
"""The number of trials to retry with if no model meets the constraints.

More would meet tight constraints more often, but take longer to fail on impossible ones.
"""
FEW_TREES = [60, 30, 120]
"""A small table gets fewer trees than a sweep's default, which would memorise its rows."""


def budgets(matrix: Matrix, given: Container[str], table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield the sweep's settings, then settings with more trials in case no model is feasible."""
    settings = _usual_settings(matrix, table)
    yield settings
    if "search.trials" not in given and matrix.shared.constraints and not matrix.shared.data.scores:
        yield settings | {"search.trials": TRIALS_BEFORE_GIVING_UP}


def _usual_settings(matrix: Matrix, table: pd.DataFrame) -> dict[str, Any]:
    """Return the estimators' default spec settings, under keys such as `search.trials`."""
    spec = matrix.shared
    if not (matrix.is_single and NewHead.takes(spec.space)):
        raise InputError("An estimator runs one sweep with a new head. Use `cct.sweep` for this.")
    searches = spec.discover or any(each.role == "search" for each in spec.concepts.values())
    kind = TARGET_KINDS[spec.data.task or "classification"]
    settings: dict[str, Any] = {
        "search.trials": OTHER_TRIALS if kind.is_predicted else ERASURE_TRIALS,
        "search.baselines": "no_edit",
        "search.baseline_trials": OTHER_TRIALS if kind.is_predicted else 1,
        "search.finalists": 1,
        "search.reruns": 2 if searches else 0,  # Deciding if a concept helps takes several seeds.
        "space.selection": "mask",
        "space.transfer": "source",
    }
    judged = (metric_of(name) for name in spec.judged_on if family(name) in METRICS)
    if searches or not any(isinstance(each, GapMetric | MaximalCorrelation) for each in judged):
        return settings
    # Fairness metrics judge only predictions, so the concept may stay readable from the features.
    settings["concepts"] = {
        name: {"max_leakage": 1} | each.model_dump(exclude_unset=True)
        for name, each in spec.concepts.items()
    }
    if kind.is_predicted and not spec.objectives:
        settings["objectives"] = kind.target.headline
    if kind_of(spec.data.kind).modality.reads_every_column:
        settings |= {"search.trials": GAP_TRIALS, "search.baseline_trials": 1}
        settings["data.shares"] = shares_for(spec.constraints, len(table))
        settings |= {"search.trials": 1} if spec.data.scores else _trees(len(table))
    has_two_classes = kind.target.has_classes and table[spec.data.target].nunique() == 2
    if has_two_classes and {"tpr_gap", "tnr_gap"} & set(map(family, spec.constraints)):
        # It shows what equal odds would cost if the model could read the concept.
        settings["search.baselines"] = ["no_edit", "group_thresholds"]
    return settings


def _trees(rows: int) -> dict[str, Any]:
    leaves = leaves_for(rows)
    small = {"space.trees": FEW_TREES, "space.leaves": [leaves, 2 * leaves]}
    return {"space.head": "trees"} | (small if leaves < MOST_LEAVES else {})


def shares_for(constraints: Mapping[str, Bound], rows: int) -> dict[str, float]:
    shares = certifying.SHARES if confidence_of(constraints) else SHARES
    lent = max(0, min(VALIDATION_ROWS / rows, LARGEST_VALIDATION) - shares["validation"])
    return shares | {"train": shares["train"] - lent, "validation": shares["validation"] + lent}
