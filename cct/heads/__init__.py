"""Heads: the models that predict the target from edited features."""

from cct.heads.head import Head, UntrainedHead
from cct.heads.mlp import MlpHead
from cct.heads.trees import TreeHead

HEADS: dict[str, Head] = {
    "mlp": MlpHead(),
    "trees": TreeHead(),
    "scores": UntrainedHead(),
    "none": UntrainedHead(),
}
