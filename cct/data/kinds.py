"""The registry of the data kinds that a spec can name in `data.kind`."""

from cct.core.errors import not_one_of
from cct.data.builtin.digits import Digits
from cct.data.builtin.painted_mnist import PaintedMnist
from cct.data.builtin.published import CelebA, Waterbirds
from cct.data.data_kind import DataKind
from cct.data.modalities.images import Images
from cct.data.modalities.table import Tabular
from cct.data.modalities.text import Text
from cct.data.modalities.vectors import PixelArrays, Vectors

KINDS: dict[str, DataKind] = {
    "table": DataKind(Tabular()),
    "images": DataKind(Images()),
    "text": DataKind(Text()),
    "features": DataKind(Vectors()),
    "digits": Digits(PixelArrays()),
    "celeba": CelebA(Images()),
    "waterbirds": Waterbirds(Images()),
    "mnist": PaintedMnist(Images()),
    "emnist": PaintedMnist(Images()),
}


def kind_of(name: str) -> DataKind:
    if name not in KINDS:
        raise not_one_of("data.kind", "value", name, KINDS)
    return KINDS[name]
