"""Pictures of an edit: decoded features, and the parts of an input that it keeps and removes."""

from collections.abc import Sequence
from io import BytesIO
from typing import Protocol, runtime_checkable

import pandas as pd
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from cct.core.labels import Labels, Schema
from cct.core.parameters import INPUT_LAYER, PROTOTYPES
from cct.methods.suppressor import PrototypeEdit
from cct.nn.standardiser import as_float, as_vectors
from cct.sources.backbone import Decoding
from cct.sources.source import Source
from cct.storage.storable import Storable
from cct.workflows.new_head.trial.recipe import HeadRecipe

EXAMPLES = 10
"""This many pictures, each `SIDE` pixels wide, fit across the HTML report."""
SIDE = 64
CAPTION_WIDTH, FONT_SIZE, GAP = 84, 14, 2


@runtime_checkable
class NullSampling(Protocol):
    def null_samples(self, features: Tensor, suppress: Sequence[str]) -> tuple[Tensor, Tensor]: ...


def sheet(rows: dict[str, Tensor]) -> Image.Image:
    """Draw a captioned row for each batch of pictures, whose values run from 0 to 1."""
    step, count = SIDE + GAP, len(next(iter(rows.values())))
    page = Image.new("RGB", (CAPTION_WIDTH + step * count, step * len(rows)), "white")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(FONT_SIZE)
    for row, (caption, pictures) in enumerate(rows.items()):
        pen.text((4, row * step + (SIDE - FONT_SIZE) // 2), caption, "black", font)
        for column, pixels in enumerate((pictures.cpu().clamp(0, 1) * 255).round().byte()):
            picture = Image.fromarray(pixels.permute(1, 2, 0).numpy()).resize(
                (SIDE, SIDE), Image.Resampling.NEAREST
            )
            page.paste(picture, (CAPTION_WIDTH + column * step, row * step))
    return page


def png_bytes(picture: Image.Image) -> bytes:
    content = BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def _spread_over(count: int) -> Tensor:
    return torch.linspace(0, count - 1, min(count, EXAMPLES)).long()


def _null_samples(edit: Storable, recipe: HeadRecipe, features: Tensor) -> dict[str, Tensor]:
    method = edit.factorisation if isinstance(edit, PrototypeEdit) else edit
    samples = {"x": features, "x_u": edit(features)}
    if isinstance(method, NullSampling):
        samples["x_b"] = method.null_samples(features, recipe.suppress)[1]
    return samples


@torch.no_grad()
def edited_pictures(
    source: Source,
    edit: Storable,
    recipe: HeadRecipe,
    layers: dict[str, Tensor],
    labels: Labels,
    schema: Schema,
) -> dict[str, Image.Image]:
    """Draw the edit's effect, if it is made on pictures or at a layer that can be decoded."""
    backbone, layer, inputs = source.backbone, recipe.layer, layers[INPUT_LAYER]
    chosen = _spread_over(len(inputs))
    if layer == INPUT_LAYER and recipe.fit() and inputs.ndim == 4 and inputs.shape[1] == 3:
        samples = _null_samples(edit, recipe, as_vectors(inputs[chosen]))
        return {
            "null-samples": sheet({n: s.reshape(-1, *inputs.shape[1:]) for n, s in samples.items()})
        }
    if not isinstance(backbone, Decoding) or backbone.pooling != "flatten" or layer == INPUT_LAYER:
        return {}

    def before_and_after(rows: Tensor, edits: dict[str, Storable]) -> Image.Image:
        features = layers[layer][rows]
        decoded = {name: backbone.decode(layer, each(features)) for name, each in edits.items()}
        return sheet(
            {
                "input": as_float(inputs[rows]),
                "no edit": backbone.decode(layer, features),
                **decoded,
            }
        )

    pictures = {"winner": before_and_after(chosen, {"edited": edit})}
    if isinstance(edit, PrototypeEdit):
        for concept in (c for c in schema.concepts if c.name in edit.factorisation.concepts):
            # The edit may set the concept to its reference value, so rows with that value are
            # skipped.
            others = torch.from_numpy(labels.concepts[concept.name] != concept.reference).nonzero()[
                :, 0
            ]
            edits: dict[str, Storable] = {
                p: edit.factorisation.select([concept.name], p) for p in PROTOTYPES
            }
            pictures[f"suppressing {concept.name}"] = before_and_after(
                others[_spread_over(len(others))], edits
            )
    return pictures


@torch.no_grad()
def edited_rows(
    source: Source, edit: Storable, recipe: HeadRecipe, inputs: Tensor
) -> pd.DataFrame | None:
    """Return a table's rows beside their edited forms, if the edit is made on the input."""
    if (
        recipe.layer != INPUT_LAYER
        or not recipe.fit()
        or source.encoder.nearest_rows(inputs[:1]) is None
    ):
        return None
    samples = _null_samples(edit, recipe, inputs[_spread_over(len(inputs))])
    rows = pd.concat(
        {name: source.encoder.nearest_rows(each) for name, each in samples.items()},
        names=["sample", "row"],
    )
    return rows.swaplevel().sort_index(level="row", sort_remaining=False)
