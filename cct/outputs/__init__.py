"""The kinds of output that a whole model may have. Each implements `Output`."""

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
