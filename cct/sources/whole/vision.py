"""timm's and torchvision's classifiers."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cct.core.errors import InputError, not_one_of
from cct.core.extras import require
from cct.data.tables.dialect import fold
from cct.sources.backbone import PIXELS, Tensors
from cct.sources.vision import (
    TorchvisionBackbone,
    channels_innermost,
    check_timm_is_local,
    read_weights,
)
from cct.sources.whole.network import Network

_TORCHVISION_HEAD = re.compile(r"(fc|head|heads\.head|classifier(\.\d+)?)\.bias")


class ImageClassifier(Network):
    transform: Callable[[Any], Tensor]

    def encode(self, items: Sequence[Any]) -> Tensors:
        return {PIXELS: torch.stack([self.transform(image) for image in items])}

    def run(self, inputs: Tensors, positions: Tensor | None) -> Tensor:
        return self.model(channels_innermost(inputs[PIXELS].to(self.dtype)))


class TimmNetwork(ImageClassifier, kind="timm_network"):
    library = "timm"

    def __init__(self, config: dict[str, Any]) -> None:
        """`config` is the `config.json` of a timm folder."""
        super().__init__()
        timm, self.config = require("timm"), config
        arguments = config.get("model_args", {}) | {"num_classes": config["num_classes"]}
        check_timm_is_local(config["architecture"], arguments)
        self.model = timm.create_model(config["architecture"], **arguments)
        self.preprocessing = timm.data.resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
        self.transform = timm.data.create_transform(**self.preprocessing)
        self._synsets: list[str] = []
        self.classes = config.get("label_names") or list(map(str, range(config["num_classes"])))
        if "label_names" not in config and (subset := timm.data.infer_imagenet_subset(config)):
            imagenet = timm.data.ImageNetInfo(subset)
            self._synsets, self.classes = imagenet.label_names(), imagenet.label_descriptions()

    @classmethod
    def load(cls, name: str, weights: Path | None) -> "TimmNetwork":
        timm, own = require("timm"), dict[str, Any]()
        if Path(name).is_dir():
            own, name = json.loads((Path(name) / "config.json").read_bytes()), f"local-dir:{name}"
        elif not timm.is_model(name):
            raise not_one_of("source", "timm model", name, timm.list_models(pretrained=True))
        model = timm.create_model(name, pretrained=weights is None)
        if weights is not None:
            state = read_weights(weights)
            head = model.pretrained_cfg["classifier"]
            head = head if isinstance(head, str) else head[0]
            model.reset_classifier(len(state.get(f"{head}.weight", ())))
            model.load_state_dict(state)
        if not model.num_classes:
            raise InputError(
                f"source: {name} has no classifier, so it has no head to keep. Choose one with "
                "classes. To train a new head, remove `space.transfer` and give `data.target`."
            )
        remote = ("url", "file", "hf_hub_id", "hf_hub_filename", "source", "state_dict")
        described = {k: v for k, v in model.pretrained_cfg.items() if k not in remote}
        config = {key: own[key] for key in ("model_args", "label_names") if key in own} | {
            "architecture": described.pop("architecture"),
            "num_classes": model.num_classes,
            "pretrained_cfg": described | {"num_classes": model.num_classes},
        }
        if described.get("fixed_input_size") and "img_size" not in own.get("model_args", {}):
            # timm builds such a model at the size that the folder's `input_size` gives.
            side = list(described["input_size"][-2:])
            if side != list(
                timm.get_pretrained_cfg_value(config["architecture"], "input_size")[-2:]
            ):
                config["model_args"] = config.get("model_args", {}) | {"img_size": side}
        if names := described.get("label_names"):
            config.setdefault("label_names", names)
        network = cls(json.loads(json.dumps(config)))
        network.take_state(model.state_dict(prefix="model."))
        return network

    def identity(self) -> Any:
        return [self.config["architecture"], self.config.get("model_args"), self.preprocessing]

    def class_names(self) -> dict[str, int]:
        return super().class_names() | {fold(n): code for code, n in enumerate(self._synsets)}


class TorchvisionNetwork(ImageClassifier, kind="torchvision_network"):
    library = "torchvision"

    def __init__(self, backbone: dict[str, Any], classes: list[str]) -> None:
        """`backbone` holds the arguments of a `TorchvisionBackbone`."""
        super().__init__()
        built = TorchvisionBackbone(**backbone)
        self.model, self.transform, self.classes = built.model, built.transform, classes

    @classmethod
    def load(cls, name: str, weights: Path | None, image_size: int | None) -> "TorchvisionNetwork":
        described, count = require("torchvision.models").get_model_weights, None
        if weights is not None:
            state = read_weights(weights)
            heads = [n for n in sorted(state) if _TORCHVISION_HEAD.fullmatch(n)]
            count = len(state[heads[-1]]) if heads else None
        loaded = TorchvisionBackbone.load(name, weights, image_size, "mean", count)
        classes = described(name.partition(".")[0]).DEFAULT.meta["categories"]
        if count not in (None, len(classes)):
            classes = list(map(str, range(count or 0)))
        network = cls(loaded.describe()["arguments"], list(classes))
        network.take_state(loaded.model.state_dict(prefix="model."))
        return network
