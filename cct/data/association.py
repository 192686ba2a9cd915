"""Measuring how strongly each concept is associated with the target."""

from collections.abc import Sequence

import numpy as np

from cct.core.labels import Codes, Labels
from cct.data.checks import group_sizes
from cct.data.dataset import Dataset


def cramers_v(counts: Codes) -> float | None:
    """Computes bias-corrected Cramér's V (Bergsma 2013) of a contingency table, from 0 to 1."""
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
    """Returns Cramér's V between each concept and the target in each split, or None if unknown."""
    sizes = {name: group_sizes(dataset.splits[name].labels, dataset.schema) for name in splits}
    return {
        concept: {name: cramers_v(sizes[name][concept]) for name in splits}
        for concept in dataset.schema.names()
    }


def parts_of_the_class(dataset: Dataset) -> list[str]:
    """Finds concepts that are superclasses of the target, as "vehicle" is of "car" and "bus".

    Returns none if the validation rows were taken from the training data. They then share its bias,
    so a spurious correlation would look like a superclass.
    """
    if "validation" in dataset.carved:
        return []
    labels = Labels.joined([dataset.splits[name].labels for name in ("train", "validation")])
    return [
        name
        for name, sizes in group_sizes(labels, dataset.schema).items()
        if 2 * sizes.shape[1] <= len(sizes) and ((sizes > 0).sum(1) == 1).all()
    ]
