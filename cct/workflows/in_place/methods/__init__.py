"""The methods that edit a model's weights. Each implements `WeightMethod`."""

from cct.workflows.in_place.methods.closed_forms import Leace, ShrinkVariants, Splince
from cct.workflows.in_place.methods.method import WeightMethod
from cct.workflows.in_place.methods.training import TrainedLowRank

WEIGHT_METHODS: dict[str, WeightMethod] = {
    "variants": ShrinkVariants(),
    "leace": Leace(),
    "splince": Splince(),
    "trained": TrainedLowRank(),
}
