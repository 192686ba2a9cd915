"""Opening the source that a spec names, and finding its layers by running it on a few rows."""

import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch

from cct import limits
from cct.config import INPUT_LAYER
from cct.context import Context
from cct.data.dataset import Dataset
from cct.data.reading import IMAGE_KINDS, take
from cct.errors import InputError, first_line, not_one_of
from cct.extras import require
from cct.sources.autoencoder import Autoencoder
from cct.sources.backbone import Backbone
from cct.sources.candidates import COUNT, default_layers
from cct.sources.hugging_face import ImageBackbone, TextBackbone
from cct.sources.six_layer import SHRINKAGE, ActNormAutoencoder, SixLayer
from cct.sources.source import Source
from cct.sources.table_view import TableView
from cct.sources.user_module import UserBackbone
from cct.sources.views import ImageView, TensorView, TextView, View
from cct.sources.vision import TimmBackbone, TorchvisionBackbone
from cct.spec.schema import PAINTED_KINDS, UNTRAINED_SOURCES, SourceSpec

DEFAULT_SOURCES = {
    "digits": "autoencoder",
    "text": "hf:sentence-transformers/all-MiniLM-L6-v2",
    **dict.fromkeys(IMAGE_KINDS, "timm:resnet18.a1_in1k"),
}
PLAIN_NAMES = ("identity", "autoencoder", *UNTRAINED_SOURCES)
FORMS = (
    *PLAIN_NAMES,
    "timm:NAME",
    "torchvision:NAME",
    "hf:NAME",
    "python:FILE:FUNCTION",
)
VIEW_SIDE = 32
USER_IMAGE_SIDE = 224
PAPER_CHANNELS, PAPER_WIDTH = 64, 64
WORD_BUCKETS = 2048
SAMPLE_ROWS = 5


@dataclass(frozen=True)
class OpenedSource:
    source: Source
    spec: SourceSpec
    """With its defaults filled in."""
    widths: dict[str, int]
    """Of each candidate layer."""
    view_shape: list[int]


def _view(dataset: Dataset, spec: SourceSpec, view_side: int | None) -> View:
    inputs, layout = dataset.splits["train"].inputs, dataset.codebook.layout
    if isinstance(inputs, pd.DataFrame):
        return TableView.fit(inputs, dataset.codebook.input_columns, layout.dialect)
    if layout.kind in IMAGE_KINDS:
        own_side = spec.image_size if spec.name == "identity" else None
        return ImageView(view_side or own_side or VIEW_SIDE)
    return TextView(WORD_BUCKETS) if layout.kind == "text" else TensorView(list(inputs.shape[1:]))


def _paper_network(spec: SourceSpec) -> Backbone:
    side = spec.image_size or VIEW_SIDE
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


def _backbone(spec: SourceSpec, kind: str) -> Backbone | None:
    library, _, name = str(spec.name).partition(":")
    pooling, are_images = str(spec.pooling), kind in IMAGE_KINDS
    fits = {
        "identity": True,
        "autoencoder": kind == "digits",
        **dict.fromkeys(UNTRAINED_SOURCES, are_images),
        "timm": are_images,
        "torchvision": are_images,
        "hf": are_images or kind == "text",
        "python": True,
    }
    if library not in fits or bool(name) == (library in PLAIN_NAMES):
        raise not_one_of("source", "source", spec.name, FORMS)
    if not fits[library]:
        usable = [form for form in FORMS if fits[form.partition(":")[0]]]
        raise InputError(
            f"source: {spec.name} cannot read data of kind {kind}. Use one of {', '.join(usable)}."
        )
    if spec.weights is not None and library not in ("timm", "torchvision", "python"):
        raise InputError(
            "source.weights applies to timm, torchvision and python sources. Remove it."
        )
    if spec.training is not None and library in ("identity", "autoencoder"):
        raise InputError(f"source.training does not apply to {library}. Remove it.")
    if library == "identity":
        return None
    if library in UNTRAINED_SOURCES:
        return _paper_network(spec)
    if library == "autoencoder":
        return Autoencoder(pooling)
    if library == "python":
        side = (spec.image_size or USER_IMAGE_SIDE) if are_images else None
        return UserBackbone.load(
            str(spec.name), spec.weights, side, pooling, takes_text=kind == "text"
        )
    if library == "hf":
        if are_images:
            return ImageBackbone.load(name, spec.image_size, pooling)
        return TextBackbone.load(name, spec.max_tokens, pooling)
    loader = TimmBackbone if library == "timm" else TorchvisionBackbone
    return loader.load(name, spec.weights, spec.image_size, pooling)


def _usual_batch_size(kind: str) -> int:
    return 256 if kind in PAINTED_KINDS else 32 if kind in (*IMAGE_KINDS, "text") else 8192


def open_source(
    spec: SourceSpec, layers: list[str] | None, dataset: Dataset, view_side: int | None = None
) -> OpenedSource:
    kind = dataset.codebook.layout.kind
    name = spec.name or DEFAULT_SOURCES.get(kind, "identity")
    spec = spec.model_copy(
        update={
            "name": name,
            "pooling": spec.pooling
            or ("flatten" if name.endswith("autoencoder") and name in PLAIN_NAMES else "mean"),
            "batch_size": spec.batch_size or _usual_batch_size(kind),
        }
    )
    view = _view(dataset, spec, view_side)
    try:
        backbone = _backbone(spec, kind)
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own for a model that it cannot get.
        raise InputError(
            f"source: {name} could not be loaded ({first_line(error)}). Check its name and "
            "weights and the connection, or name a local folder."
        ) from error
    source = Source(view, backbone, spec.batch_size or 1, spec.bfloat16).freeze()
    sample = take(dataset.splits["train"].inputs, slice(SAMPLE_ROWS))
    items = view.read(sample)
    try:
        shapes = {} if backbone is None else backbone.trace(items, view(items))
    except Exception as error:
        raise InputError(
            f"source: {name} fails on the first training rows ({first_line(error)}). "
            "Check that it takes this kind and size of input."
        ) from error
    usual = list(shapes)[-COUNT:] if name in UNTRAINED_SOURCES else default_layers(shapes)
    layers = layers or ([INPUT_LAYER] if backbone is None else usual)
    outermost_first = sorted(shapes, key=lambda each: each.count("."))
    for layer in layers:
        if layer != INPUT_LAYER and layer not in shapes:
            raise not_one_of("space.layer", "layer", layer, [*outermost_first, INPUT_LAYER])
    if spec.training is not None:
        last = spec.training.layer or max({*usual, *layers} & set(shapes), key=list(shapes).index)
        if last not in shapes:
            raise not_one_of("source.training.layer", "layer", last, outermost_first)
        spec.training = spec.training.model_copy(update={"layer": last})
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
    return OpenedSource(source, spec, widths, list(view(items).shape[1:]))


def model_revision(name: str) -> str | None:
    """The commit of a hub model that is in the local cache."""
    library, _, model = name.partition(":")
    if library not in ("hf", "timm") or Path(model).is_dir():
        return None
    from huggingface_hub import try_to_load_from_cache

    if library == "timm":
        described = require("timm").get_pretrained_cfg(model)
        model = described.hf_hub_id or ""
    files = (
        [try_to_load_from_cache(model, file) for file in ("model.safetensors", "config.json")]
        if model
        else []
    )
    return next((Path(file).parent.name for file in files if isinstance(file, str)), None)
