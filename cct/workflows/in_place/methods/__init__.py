"""The methods that edit a model's weights. Each implements `WeightMethod`."""

from cct.core.parameters import Parameter
from cct.workflows.in_place.methods.closed_forms import Leace, ShrinkVariants, Splince
from cct.workflows.in_place.methods.method import WeightMethod
from cct.workflows.in_place.methods.token_merge import MergeTokens
from cct.workflows.in_place.methods.training import TrainedLowRank

WEIGHT_METHODS: dict[str, WeightMethod] = {
    "variants": ShrinkVariants(),
    "leace": Leace(),
    "splince": Splince(),
    "merge": MergeTokens(),
    "trained": TrainedLowRank(),
}


def weight_parameters() -> dict[str, Parameter]:
    return {each.name: each for method in WEIGHT_METHODS.values() for each in method.parameters}
