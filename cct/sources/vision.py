"""Opens timm's and torchvision's image models, with their weights and preprocessing.

This serves both the feature extractors here and the complete classifiers in `whole/vision.py`.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cct.core.errors import InputError, not_one_of
from cct.core.extras import require
from cct.nn.tracing import is_tracing
from cct.sources.backbone import PIXELS, Backbone, Tensors
from cct.storage.storable import load_state

_TORCHVISION_HEAD = re.compile(r"(fc|head|heads\.head|classifier(\.\d+)?)\.bias")


def _check_is_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"source.weights: {path} is no file. Correct the path.")


def read_weights(path: Path) -> dict[str, Tensor]:
    _check_is_file(path)
    if path.suffix == ".safetensors":
        return load_file(path)
    weights: dict[str, Tensor] = torch.load(path, map_location="cpu", weights_only=True)
    return weights


def timm_folder_config(name: str) -> dict[str, Any]:
    """Return the `config.json` of a local timm folder, or an empty dict for a model's name."""
    return json.loads((Path(name) / "config.json").read_bytes()) if Path(name).is_dir() else {}


def pretrained_timm(name: str, weights: Path | None, *, with_head: bool, **arguments: Any) -> Any:
    """Load a timm model by name or folder. `weights` replaces its published weights."""
    timm = require("timm")
    if Path(name).is_dir():
        name = f"local-dir:{name}"
    elif not timm.is_model(name):
        raise not_one_of("source", "timm model", name, timm.list_models(pretrained=True))
    create = partial(timm.create_model, name, **arguments)
    if not with_head:
        create = partial(create, num_classes=0)
    if weights is None:
        return create(pretrained=True)
    _check_is_file(weights)
    state = timm.models.load_state_dict(str(weights), weights_only=True)
    # With `source` set in its config, timm would load the weights in the model's folder and
    # ignore the user's weights file.
    overlay: dict[str, Any] = {"source": None}
    if with_head:
        head = create().pretrained_cfg["classifier"]
        classes = len(state.get(f"{head if isinstance(head, str) else head[0]}.weight", ()))
        # timm would discard or trim a head whose size is not the published one.
        overlay |= {"num_classes": classes, "label_offset": None}
        create = partial(create, num_classes=classes)
    model, again = (
        create(pretrained=True, pretrained_cfg_overlay=overlay | {"state_dict": dict(state)})
        for _ in range(2)
    )
    # timm silently leaves missing weights random, so those differ between two loads.
    for (key, one), other in zip(model.named_parameters(), again.parameters(), strict=True):
        if not torch.allclose(one, other, rtol=0, atol=0, equal_nan=True):
            raise InputError(f"source.weights: {weights} lacks {key}. Give weights of this model.")
    return model


def untrained_timm(architecture: str, arguments: dict[str, Any]) -> Any:
    """Rebuild a stored timm model, refusing settings that would fetch or unpickle a file."""
    if ":" in architecture or any(n.startswith(("pretrained", "checkpoint")) for n in arguments):
        raise ValueError("its timm architecture names another file")
    return require("timm").create_model(architecture, **arguments)


def channels_innermost(pixels: Tensor) -> Tensor:
    """Use channels-last memory, in which convolutions run faster, except while tracing."""
    return pixels if is_tracing() else pixels.contiguous(memory_format=torch.channels_last)


class TransformedImages(Backbone):
    """A backbone whose `transform` turns each PIL image into the tensor that its model reads."""

    can_be_cut = prepares_rows_alone = True
    model: nn.Module
    transform: Callable[[Any], Tensor]
    resizable_side: int | None = None
    """The model's input side in pixels, or None if its weights work at only one image size."""

    def network(self) -> nn.Module:
        return self.model

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        return {PIXELS: torch.stack([self.transform(image) for image in items]).to(encoded.device)}

    def call(self, tensors: Tensors) -> Any:
        return self.model(channels_innermost(tensors[PIXELS]))


class TimmBackbone(TransformedImages, kind="timm"):
    def __init__(
        self,
        architecture: str,
        arguments: dict[str, Any],
        preprocessing: dict[str, Any],
        pooling: str,
    ) -> None:
        super().__init__()
        self.pooling = pooling
        model = untrained_timm(architecture, arguments | {"num_classes": 0})
        self.model = model.to(memory_format=torch.channels_last)
        self.preprocessing = preprocessing
        self.resizable_side = None if "img_size" in arguments else preprocessing["input_size"][-1]
        self.transform = require("timm.data").create_transform(**preprocessing)

    @classmethod
    def load(
        cls, name: str, weights: Path | None, image_size: int | None, pooling: str
    ) -> "TimmBackbone":
        arguments = timm_folder_config(name).get("model_args", {})
        arguments.pop("num_classes", None)
        loaded = pretrained_timm(name, weights, with_head=False)
        described = loaded.pretrained_cfg
        preprocessing = require("timm.data").resolve_model_data_config(loaded)
        if image_size is not None:
            preprocessing["input_size"] = (3, image_size, image_size)
        if described.get("fixed_input_size"):
            arguments["img_size"] = preprocessing["input_size"][-1]
            loaded = pretrained_timm(name, weights, with_head=False, img_size=arguments["img_size"])
        backbone = cls(described["architecture"], arguments, preprocessing, pooling)
        backbone.model.load_state_dict(loaded.state_dict())
        return backbone


class TorchvisionBackbone(TransformedImages, kind="torchvision"):
    def __init__(
        self,
        architecture: str,
        arguments: dict[str, Any],
        preprocessing: dict[str, Any],
        pooling: str,
    ) -> None:
        super().__init__()
        transforms = require("torchvision.transforms")
        self.pooling = pooling
        self.model = (
            require("torchvision.models")
            .get_model(architecture, weights=None, **arguments)
            .to(memory_format=torch.channels_last)
        )
        if not architecture.startswith(("vit_", "maxvit")):
            self.resizable_side = preprocessing["crop"]
        interpolation = transforms.InterpolationMode(preprocessing["interpolation"])
        self.transform = transforms.Compose(
            [
                transforms.Resize(preprocessing["resize"], interpolation),
                transforms.CenterCrop(preprocessing["crop"]),
                transforms.ToTensor(),
                transforms.Normalize(preprocessing["mean"], preprocessing["std"]),
            ]
        )

    @classmethod
    def load(
        cls, name: str, weights: Path | None, image_size: int | None, pooling: str
    ) -> "TorchvisionBackbone":
        models = require("torchvision.models")
        architecture, _, tag = name.partition(".")
        known = models.list_models(module=models)
        if architecture not in known:
            raise not_one_of("source", "torchvision model", architecture, known)
        published = models.get_model_weights(architecture).__members__
        if (tag or "DEFAULT") not in published:
            raise not_one_of("source", "weights", tag, published)
        chosen = published[tag or "DEFAULT"]
        state = (
            chosen.get_state_dict(progress=False, weights_only=True)
            if weights is None
            else read_weights(weights)
        )
        preset = chosen.transforms()
        crop = image_size or preset.crop_size[0]
        preprocessing = {
            "resize": round(preset.resize_size[0] * crop / preset.crop_size[0]),
            "crop": crop,
            "mean": preset.mean,
            "std": preset.std,
            "interpolation": preset.interpolation.value,
        }
        # torchvision sets these arguments itself only when it downloads the weights.
        arguments: dict[str, Any] = {}
        if architecture in ("googlenet", "inception_v3"):
            arguments = {"transform_input": True, "init_weights": False}
        elif architecture.startswith("vit_"):
            arguments = {"image_size": preset.crop_size[0]}
        heads = [key for key in sorted(state) if _TORCHVISION_HEAD.fullmatch(key)]
        if heads and len(state[heads[-1]]) != len(chosen.meta["categories"]):
            arguments["num_classes"] = len(state[heads[-1]])
        if architecture.startswith("densenet"):  # DenseNet's published weights use outdated keys.
            state = {
                re.sub(r"(norm|relu|conv)\.([12])\.", r"\1\2.", key): value
                for key, value in state.items()
            }
        backbone = cls(architecture, arguments, preprocessing, pooling)
        load_state(backbone.model, state)
        return backbone
