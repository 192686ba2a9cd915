"""The kinds of model output that a sweep can handle when it edits a model's weights."""

from cct.outputs.classes import Classes
from cct.outputs.labels import SeveralLabels
from cct.outputs.output import Output
from cct.outputs.tokens import MaskedToken, NextToken

OUTPUTS: dict[str, Output] = {
    "classes": Classes(),
    "labels": SeveralLabels(),
    "next_token": NextToken(),
    "masked_token": MaskedToken(),
}
