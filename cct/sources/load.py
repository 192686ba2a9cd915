"""Loads the feature extractor that a spec names, and finds its layers by running a few rows."""

import math
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from cct.core import limits
from cct.core.errors import InputError, first_line, listing, not_one_of
from cct.core.extras import require
from cct.core.parameters import INPUT_LAYER
from cct.data.dataset import Codebook, Dataset
from cct.data.kinds import kind_of
from cct.data.modalities.images import ENCODED_SIDE
from cct.data.modalities.modality import Encoder, Inputs, take
from cct.nn.context import Context
from cct.sources.autoencoder import Autoencoder
from cct.sources.backbone import Backbone, parts_of
from cct.sources.batch_check import check_rows_are_independent, layer_that_mixes_rows
from cct.sources.default_layers import (
    DEFAULT_LAYER_COUNT,
    Shapes,
    default_layers,
    last_stages_joined,
)
from cct.sources.hub import why_it_failed
from cct.sources.hugging_face import ImageBackbone, TextBackbone
from cct.sources.sentence_embedding import SENTENCE_LAYER
from cct.sources.six_layer import SHRINKAGE, ActNormAutoencoder, SixLayer
from cct.sources.source import Source
from cct.sources.user_module import UserBackbone
from cct.sources.vision import TimmBackbone, TorchvisionBackbone, TransformedImages
from cct.spec.schema import UNTRAINED_SOURCES, SourceSpec

USER_IMAGE_SIDE = 224
"""The default image side for a user's own module, which is the usual size for ImageNet models."""
PAPER_CHANNELS, PAPER_WIDTH = 64, 64
"""The default sizes of the CNN and the VAE from the paper "To Transfer or Not to Transfer".

They are the number of filters in the first layer and the length of the final feature vector.
"""
SAMPLE_ROWS = 5
"""The size of the batch that is run to discover a model's layers.

Few other axes have this length, unlike 1, 2 or 3, so the batch axis can be recognised.
"""
SIZED_ROWS = 15
"""How many images are decoded to estimate the median image size. More would slow the start."""
SIDE_STEP = 16
"""A reduced image side is rounded up to a multiple of this, so that four halvings are exact."""


@dataclass(frozen=True)
class OpenedSource:
    source: Source
    settled: SourceSpec
    """The `source` section of the spec, with its defaults filled in."""
    widths: dict[str, int]
    """The number of features at each layer that the sweep may try."""
    input_shape: list[int]


def _paper_network(_name: str, spec: SourceSpec, _codebook: Codebook) -> Backbone:
    side = spec.image_size or ENCODED_SIDE
    if side % SHRINKAGE:
        raise InputError(
            f"source.image_size: {spec.name} halves a picture four times. Use a multiple of "
            f"{SHRINKAGE}."
        )
    kind = SixLayer if spec.name == "six_layer" else ActNormAutoencoder
    with Context().seeded():
        return kind(
            side, spec.channels or PAPER_CHANNELS, spec.width or PAPER_WIDTH, str(spec.pooling)
        )


def _hugging_face(name: str, spec: SourceSpec, codebook: Codebook) -> Backbone:
    if codebook.modality.name == "images":
        return ImageBackbone.load(name, spec.image_size, str(spec.pooling))
    return TextBackbone.load(
        name, spec.max_tokens, str(spec.pooling), codebook.layout.rules, spec.prompt
    )


def _user_module(_name: str, spec: SourceSpec, codebook: Codebook) -> Backbone:
    modality = codebook.modality.name
    side = (spec.image_size or USER_IMAGE_SIDE) if modality == "images" else None
    return UserBackbone.load(
        str(spec.name), spec.weights, side, str(spec.pooling), takes_text=modality == "text"
    )


def _vision(
    kind: type[TimmBackbone | TorchvisionBackbone], name: str, spec: SourceSpec, _: Codebook
) -> Backbone:
    return kind.load(name, spec.weights, spec.image_size, str(spec.pooling))


@dataclass(frozen=True)
class Library:
    """A family of models that a spec can name, such as `timm:NAME`, and how to load one."""

    load: Callable[[str, SourceSpec, Codebook], Backbone | None]
    """The loader. It takes the model's name, its settings and the description of the data."""
    argument: str = ""
    """The placeholder that error messages show after the library's name, such as `:NAME`."""
    reads: tuple[str, ...] = ()
    """The kinds of input that these models accept, such as images. Empty means all kinds."""
    takes_weights: bool = False
    is_trainable: bool = True
    pooling: str = "mean"


LIBRARIES = {
    "identity": Library(lambda *_: None, is_trainable=False),
    "autoencoder": Library(
        lambda _, spec, __: Autoencoder(str(spec.pooling)),
        reads=("pixels",),
        is_trainable=False,
        pooling="flatten",
    ),
    "six_layer": Library(_paper_network, reads=("images",)),
    "actnorm_autoencoder": Library(_paper_network, reads=("images",), pooling="flatten"),
    "timm": Library(partial(_vision, TimmBackbone), ":NAME", ("images",), takes_weights=True),
    "torchvision": Library(
        partial(_vision, TorchvisionBackbone), ":NAME", ("images",), takes_weights=True
    ),
    "hf": Library(_hugging_face, ":NAME", ("images", "text")),
    "python": Library(_user_module, ":FILE:FUNCTION", takes_weights=True),
}


def _library(name: str, spec: SourceSpec, codebook: Codebook) -> Library:
    (prefix, _, rest), modality = name.partition(":"), codebook.modality.name
    if prefix not in LIBRARIES or bool(rest) != bool(LIBRARIES[prefix].argument):
        raise not_one_of(
            "source", "source", name, [n + each.argument for n, each in LIBRARIES.items()]
        )
    usable = {
        n: n + each.argument
        for n, each in LIBRARIES.items()
        if modality in (each.reads or [modality])
    }
    if prefix not in usable:
        raise InputError(
            f"source: {name} cannot read data of kind {codebook.layout.kind}. Use one of "
            f"{listing(usable.values())}."
        )
    if spec.weights is not None and not LIBRARIES[prefix].takes_weights:
        raise InputError(
            "source.weights applies to timm, torchvision and python sources. Remove it."
        )
    if spec.training is not None and not LIBRARIES[prefix].is_trainable:
        raise InputError(f"source.training does not apply to {prefix}. Remove it.")
    return LIBRARIES[prefix]


@contextmanager
def explained(name: str, failure: str, fix: str) -> Iterator[None]:
    """Turn whatever a model library raises into one `InputError`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if known := why_it_failed(name, error):
            raise InputError(f"source: {name} {known}") from error
        raise InputError(f"source: {name} {failure} ({first_line(error)}). {fix}") from error


def smaller_side(encoder: Encoder, train: Inputs, usual: int) -> int | None:
    """Choose a smaller input side for small images, but at least half the model's usual side."""
    rows = range(0, len(train), math.ceil(len(train) / SIZED_ROWS))
    sides = [min(encoder.read(take(train, slice(row, row + 1)))[0].size) for row in rows]
    side = SIDE_STEP * math.ceil(max(statistics.median(sides), usual / 2) / SIDE_STEP)
    return side if side < usual else None


def open_source(
    given: SourceSpec,
    layers: list[str] | None,
    dataset: Dataset,
    input_side: int | None = None,
    *,
    may_join: bool,
) -> OpenedSource:
    """Load and check a feature extractor.

    With `may_join`, the default layers to try may include a concatenation of two layers.
    """
    codebook = dataset.codebook
    modality = dataset.codebook.modality
    train = dataset.splits["train"].inputs
    name = given.name or modality.source_for(train)
    library = _library(name, given, codebook)
    batch_size = given.batch_size or kind_of(codebook.layout.kind).batch_size
    defaults = {"name": name, "pooling": given.pooling or library.pooling, "batch_size": batch_size}
    spec = SourceSpec.model_validate(given.model_dump() | defaults)
    side = input_side or (spec.image_size if name == "identity" else None)
    encoder = modality.encoder(train, codebook.layout, codebook.input_columns, side)
    fix = "Check its name and weights and the connection, or name a local folder."
    with explained(name, "could not be loaded", fix):
        backbone = library.load(name.partition(":")[2], spec, codebook)
        usual = backbone.resizable_side if isinstance(backbone, TransformedImages) else None
        may_shrink = not (spec.image_size or spec.enlarge)
        if usual and may_shrink and (side := smaller_side(encoder, train, usual)):
            spec.image_size = side
            backbone = library.load(name.partition(":")[2], spec, codebook)
    source = Source(encoder, backbone, batch_size, spec.bfloat16).freeze()
    sample = take(train, slice(SAMPLE_ROWS))
    items = encoder.read(sample)
    encoded = encoder(items)
    fix = "Check that it takes this kind and size of input."
    with explained(name, "fails on the first training rows", fix):
        shapes = {} if backbone is None else backbone.trace(items, encoded)
    layers = (
        _checked_layers(spec, layers, shapes, may_join) if backbone or layers else [INPUT_LAYER]
    )
    with torch.no_grad():
        widths = {
            layer: math.prod(rows.shape[1:]) for layer, rows in source(sample, layers).items()
        }
    for layer, width in widths.items():
        if width > limits.FEATURE_WIDTH:
            raise InputError(
                f"space.layer: '{layer}' has {width:,} dimensions, past the limit of "
                f"{limits.FEATURE_WIDTH:,}. Set `source.pooling: mean`, or choose another layer."
            )
    if backbone is not None:
        may_run_alone = backbone.pads_rows and given.batch_size is None
        if may_run_alone and layer_that_mixes_rows(source, train, layers):
            # Padding changes what some models give, so their rows are run one at a time.
            source, spec.batch_size = Source(encoder, backbone, 1, spec.bfloat16).freeze(), 1
        check_rows_are_independent(source, train, layers)
    return OpenedSource(source, spec, widths, list(encoded.shape[1:]))


def _checked_layers(
    spec: SourceSpec, layers: list[str] | None, shapes: Shapes, may_join: bool
) -> list[str]:
    """Validate and return the layers to try, and fill in a missing `source.training.layer`."""
    usual = (
        list(shapes)[-DEFAULT_LAYER_COUNT:]
        if spec.name in UNTRAINED_SOURCES
        else default_layers(shapes)
    )
    is_frozen = spec.name not in UNTRAINED_SOURCES and spec.training is None
    if may_join and is_frozen and spec.pooling == "mean":
        usual += last_stages_joined(usual, shapes)
    if SENTENCE_LAYER in shapes and spec.training is None:
        usual.append(SENTENCE_LAYER)
    layers, outermost_first = layers or usual, sorted(shapes, key=lambda each: each.count("."))
    for layer in layers:
        parts = parts_of(layer, shapes)
        if len(parts) > 1 and (spec.pooling == "flatten" or INPUT_LAYER in parts):
            raise InputError(
                f"space.layer: '{layer}' joins layers that are not pooled. Join layers of the "
                "source, with `source.pooling: mean`."
            )
        for part in parts:
            if part != INPUT_LAYER and part not in shapes:
                raise not_one_of("space.layer", "layer", part, [*outermost_first, INPUT_LAYER])
    if training := spec.training:
        training.layer = training.layer or max(
            {*usual, *layers} & set(shapes), key=list(shapes).index
        )
        if training.layer not in shapes:
            raise not_one_of("source.training.layer", "layer", training.layer, outermost_first)
    return layers


def model_revision(name: str) -> str | None:
    """Return the commit hash of a Hugging Face hub model, if it is in the local cache."""
    library, _, model = name.partition(":")
    if library not in ("hf", "timm") or Path(model).is_dir():
        return None
    from huggingface_hub import try_to_load_from_cache

    if library == "timm":
        described = require("timm").get_pretrained_cfg(model)
        model = described.hf_hub_id
    if not model:
        return None
    files = [try_to_load_from_cache(model, file) for file in ("model.safetensors", "config.json")]
    return next((Path(file).parent.name for file in files if isinstance(file, str)), None)
