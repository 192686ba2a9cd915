"""An untrained head that outputs an existing model's predictions, read from table columns."""

from typing import NamedTuple

import torch
from torch import nn

from cct.heads.predictor import HeadModel


class ScoreColumn(NamedTuple):
    """One output is `scale` times the feature at `place`, plus `offset`."""

    output: int
    place: int
    scale: float
    offset: float


GivenScores = tuple[ScoreColumn, ...]


def passing_on(scores: GivenScores, width: int, outputs: int) -> HeadModel:
    model = HeadModel(width, None, 0, outputs).freeze()
    model.rescale(0, 0)
    assert isinstance(model.head, nn.Linear)
    with torch.no_grad():
        for each in scores:
            model.head.weight[each.output, each.place] = each.scale
            model.head.bias[each.output] = each.offset
    return model
