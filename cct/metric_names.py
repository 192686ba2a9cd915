"""The metrics' names and directions. A metric about one concept is written `name/concept`."""

from collections.abc import Sequence

HIGHER_IS_BETTER = (
    "accuracy",
    "balanced_accuracy",
    "group_balanced_accuracy",
    "worst_group_accuracy",
)
GROUP_METRICS = ("group_balanced_accuracy", "worst_group_accuracy")
GAPS = ("dp_gap", "tpr_gap", "tnr_gap")
LEAKAGES = ("leakage", "leakage_within_class")
INFORMATION = ("mi", "target_mi")
ABOUT_A_CONCEPT = (*GAPS, "hgr", *LEAKAGES, "mi")
"""Bare, each of these is the worst over the concepts with the role `suppress`."""

SMALLEST_SCORED_GROUP = 10


def family(metric: str) -> str:
    return metric.partition("/")[0]


def sign(metric: str) -> int:
    """+1 where higher is better, -1 where lower is."""
    return 1 if family(metric) in (*HIGHER_IS_BETTER, "target_mi") else -1


def task_metric(objectives: Sequence[str]) -> str:
    """The first objective that is an accuracy."""
    accuracies = (metric for metric in objectives if family(metric) in HIGHER_IS_BETTER)
    return next(accuracies, "group_balanced_accuracy")


def worst_score(metric: str) -> float:
    """Signed by `sign`. Information has no upper end, but no estimate comes near this one."""
    return -100.0 if family(metric) == "mi" else min(0, sign(metric))


def all_metrics(concepts: Sequence[str], *, any_must_go: bool) -> list[str]:
    bare = [*HIGHER_IS_BETTER, "target_mi", *(ABOUT_A_CONCEPT if any_must_go else ())]
    return bare + [f"{m}/{c}" for m in (*GROUP_METRICS, *ABOUT_A_CONCEPT) for c in concepts]
