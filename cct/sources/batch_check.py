"""Checks that a row's features do not depend on the other rows in its batch."""

import numpy as np
import torch

from cct.core.errors import InputError
from cct.data.modalities.modality import Inputs, take
from cct.sources.source import Source

CHECKED_ROWS = 3
"""This many inputs are run both alone and in one batch, to see whether their features change.

They are the shortest, the median and the longest input, so that the batch needs much padding.
"""
TOLERANCE, BFLOAT16_TOLERANCE = 2e-3, 0.1
"""The allowed error relative to the features' norm. Tighter limits would flag mere rounding."""


@torch.no_grad()
def layer_that_mixes_rows(source: Source, inputs: Inputs, layers: list[str]) -> str | None:
    """Return the first layer whose features for a row differ between batched and single runs."""
    rows = source.encoder.order(inputs)[np.linspace(0, len(inputs) - 1, CHECKED_ROWS).astype(int)]
    together = source(take(inputs, rows), layers)
    tolerance = BFLOAT16_TOLERANCE if source.uses_bfloat16 else TOLERANCE
    for position in range(CHECKED_ROWS - 1):
        for name, alone in source(take(inputs, rows[[position]]), layers).items():
            first, second = alone[0].float(), together[name][position].float()
            size = max(first.norm(), second.norm())
            if first.shape != second.shape or (first - second).norm() > tolerance * size:
                return name
    return None


def check_rows_are_independent(source: Source, inputs: Inputs, layers: list[str]) -> None:
    if name := layer_that_mixes_rows(source, inputs, layers):
        fix = (
            "Remove what is random in it"
            if source.batch_size == 1
            else "Set `source.batch_size: 1` to run each row alone"
        )
        raise InputError(
            f"source: at layer '{name}', a row has other features alone than in a batch, so its "
            f"prediction would depend on the rows beside it. {fix}, or choose another layer."
        )
