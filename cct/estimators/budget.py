"""The defaults of a sweep that someone is waiting for."""

from collections.abc import Container, Iterator
from typing import Any

from cct.core.errors import InputError
from cct.data.kinds import kind_of
from cct.metrics import METRICS, family, metric_of
from cct.metrics.fairness import GapMetric, MaximalCorrelation
from cct.spec.matrix import Matrix
from cct.workflows.new_head.target_kinds import TARGET_KINDS
from cct.workflows.new_head.trial.adjusting import MOST_LEAVES, leaves_for
from cct.workflows.new_head.workflow import NewHead

SHARES = {"train": 0.6, "representative": 0.2, "validation": 0.1, "test": 0.1}
GAP_TRIALS, ERASURE_TRIALS, OTHER_TRIALS = 2, 4, 10
TRIALS_BEFORE_GIVING_UP = 20
FEW_TREES = [60, 30, 120]


def budgets(matrix: Matrix, given: Container[str], rows: int) -> Iterator[dict[str, Any]]:
    """The settings to run with, and then larger ones to go on with while no model wins."""
    yield (settings := _usual_settings(matrix, rows))
    if "search.trials" not in given and matrix.shared.constraints:
        yield settings | {"search.trials": TRIALS_BEFORE_GIVING_UP}


def _usual_settings(matrix: Matrix, rows: int) -> dict[str, Any]:
    """Dotted keys, for what the spec leaves open."""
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
        "search.reruns": 2 if searches else 0,  # Verdicts need reruns.
        "space.selection": "mask",
        "space.transfer": "source",
    }
    judged = (metric_of(name) for name in spec.judged_on if family(name) in METRICS)
    if searches or not any(isinstance(each, GapMetric | MaximalCorrelation) for each in judged):
        return settings
    # As with the goal `parity`: a gap is about predictions, so the features may tell the concept.
    settings["concepts"] = {
        name: {"max_leakage": 1} | each.model_dump(exclude_unset=True)
        for name, each in spec.concepts.items()
    }
    if kind.is_predicted and not spec.objectives:
        settings["objectives"] = kind.target.headline
    if kind_of(spec.data.kind).modality.reads_every_column:
        settings |= {"search.trials": GAP_TRIALS, "search.baseline_trials": 1}
        settings |= {"data.shares": SHARES, "space.head": "trees"}
        if (leaves := leaves_for(rows)) < MOST_LEAVES:
            settings |= {"space.trees": FEW_TREES, "space.leaves": [leaves, 2 * leaves]}
    return settings
