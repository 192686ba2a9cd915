"""The kinds of model output that a sweep can handle when it edits a model's weights."""

from cct.outputs.classes import Classes
from cct.outputs.embedding import Embedding
from cct.outputs.labels import SeveralLabels
from cct.outputs.output import Output
from cct.outputs.score import Score
from cct.outputs.tokens import MaskedToken, NextToken, Reply

OUTPUTS: dict[str, Output] = {
    "classes": Classes(),
    "labels": SeveralLabels(),
    "score": Score(),
    "embedding": Embedding(),
    "next_token": NextToken(),
    "reply": Reply(),
    "masked_token": MaskedToken(),
}
