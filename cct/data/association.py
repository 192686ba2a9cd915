"""How closely labels are tied to one another, and the warning that validation shares a bias."""

from collections.abc import Sequence

import numpy as np

from cct.data.checks import group_sizes
from cct.data.dataset import Dataset
from cct.labels import Codes
from cct.metric_names import GROUP_METRICS, SMALLEST_SCORED_GROUP, family, task_metric

STRONG = 0.5


def cramers_v(counts: Codes) -> float | None:
    """From 0 (independent) to 1, without the share that chance gives (Bergsma 2013)."""
    counts = counts[counts.sum(1) > 0][:, counts.sum(0) > 0]
    total, shape = counts.sum(), np.array(counts.shape)
    if shape.min() < 2 or total <= shape.max():
        return None
    mean_square = (counts**2 / np.outer(counts.sum(1), counts.sum(0))).sum() - 1
    corrected = max(0.0, mean_square - np.prod(shape - 1) / (total - 1))
    return min(1.0, float(np.sqrt(corrected / (shape - 1 - (shape - 1) ** 2 / (total - 1)).min())))


def associations(
    dataset: Dataset, splits: Sequence[str] = ("train", "validation")
) -> dict[str, dict[str, float | None]]:
    """Of each concept with the target, in each split. None where the labels are lacking."""
    sizes = {name: group_sizes(dataset.splits[name].labels, dataset.schema) for name in splits}
    return {
        concept: {name: cramers_v(sizes[name][concept]) for name in splits}
        for concept in dataset.schema.names()
    }


def shared_bias_warnings(dataset: Dataset, objectives: Sequence[str]) -> list[str]:
    sizes = group_sizes(dataset.splits["validation"].labels, dataset.schema)
    by_group, ties = family(task_metric(objectives)) in GROUP_METRICS, associations(dataset)
    warnings = []
    for name in dataset.schema.names("suppress", "search"):
        train, validation = (ties[name][split] or 0 for split in ("train", "validation"))
        has_groups = sizes[name].min() >= SMALLEST_SCORED_GROUP
        if min(train, validation) >= STRONG and not (by_group and has_groups):
            fix = (
                "Make `group_balanced_accuracy` the first objective"
                if has_groups
                else "If it is a shortcut, add validation rows that break the tie"
            )
            warnings.append(
                f"'{name}' is tied to the target in validation as it is in training (Cramér's V "
                f"{validation:.2f} and {train:.2f}), so leaning on it is rewarded there. {fix}."
            )
    return warnings
