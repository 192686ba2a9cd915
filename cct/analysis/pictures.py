"""Decoded pictures before and after an edit, for sources that have a decoder."""

import torch
from PIL import Image
from torch import Tensor

from cct.config import INPUT_LAYER, Config
from cct.saving.storable import Storable
from cct.sources.autoencoder import Autoencoder
from cct.sources.source import Source
from cct.suppressors.base import PrototypeEdit

PICTURES = 10
ENLARGEMENT = 8


def _sheet(*rows: Tensor) -> Image.Image:
    framed = torch.nn.functional.pad(torch.stack(rows).cpu(), (0, 1, 0, 1), value=0.3)
    pixels = framed.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    sheet = Image.fromarray((pixels * 255).round().byte().numpy())
    return sheet.resize(
        (sheet.width * ENLARGEMENT, sheet.height * ENLARGEMENT), Image.Resampling.NEAREST
    )


@torch.no_grad()
def decoded_pictures(
    source: Source, edit: Storable, config: Config, layers: dict[str, Tensor]
) -> dict[str, Image.Image]:
    """Sheets of three rows: the inputs, decoded before the edit, and decoded after it."""
    backbone, layer = source.backbone, config.layer
    if (
        not isinstance(backbone, Autoencoder)
        or backbone.pooling != "flatten"
        or layer in (None, INPUT_LAYER)
    ):
        return {}
    chosen = torch.linspace(0, len(layers[INPUT_LAYER]) - 1, PICTURES).long()
    inputs, features = layers[INPUT_LAYER][chosen], layers[str(layer)][chosen]
    edits = {"the winner's edit": edit}
    if isinstance(edit, PrototypeEdit):
        flow = edit.factorisation
        edits |= {
            f"suppressing {name} alone": flow.select([name], edit.prototype)
            for name in flow.concepts
        }
    before = backbone.decode(str(layer), features)
    return {
        f"input, before, after/{name}": _sheet(
            inputs, before, backbone.decode(str(layer), each(features))
        )
        for name, each in edits.items()
    }
