"""timm's and torchvision's image classifiers, kept whole with their classification heads."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cct.core.extras import require
from cct.data.tables.dialect import fold
from cct.outputs import OUTPUTS
from cct.sources.backbone import PIXELS, Tensors
from cct.sources.vision import (
    TorchvisionBackbone,
    channels_innermost,
    pretrained_timm,
    timm_folder_config,
    untrained_timm,
)
from cct.sources.whole.network import Network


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
        self.model = untrained_timm(config["architecture"], arguments)
        self.preprocessing = timm.data.resolve_data_config(pretrained_cfg=config["pretrained_cfg"])
        self.transform = timm.data.create_transform(**self.preprocessing)
        self._synsets: list[str] = []
        self.classes = config.get("label_names") or list(map(str, range(config["num_classes"])))
        if config["num_classes"] < 2:
            self.output = OUTPUTS["score" if config["num_classes"] else "embedding"]
            self.classes = []
        subset = None if "label_names" in config else timm.data.infer_imagenet_subset(config)
        if subset and self.classes:
            imagenet = timm.data.ImageNetInfo(subset)
            self._synsets, self.classes = imagenet.label_names(), imagenet.label_descriptions()

    @classmethod
    def load(cls, name: str, weights: Path | None) -> "TimmNetwork":
        model = pretrained_timm(name, weights, with_head=True)
        saved = timm_folder_config(name)
        remote = ("url", "file", "hf_hub_id", "hf_hub_filename", "source", "state_dict")
        described = {k: v for k, v in model.pretrained_cfg.items() if k not in remote}
        config = {key: saved[key] for key in ("model_args", "label_names") if key in saved} | {
            "architecture": described.pop("architecture"),
            "num_classes": model.num_classes,
            "pretrained_cfg": described | {"num_classes": model.num_classes},
        }
        if described.get("fixed_input_size") and "img_size" not in saved.get("model_args", {}):
            # timm builds a fixed-size model at the `input_size` in its config, so keep that size.
            side = list(described["input_size"][-2:])
            usual = require("timm").get_pretrained_cfg_value(config["architecture"], "input_size")
            if side != list(usual[-2:]):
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
        """Build the model from `backbone`, the constructor arguments of a `TorchvisionBackbone`."""
        super().__init__()
        built = TorchvisionBackbone(**backbone)
        self.model, self.transform, self.classes = built.model, built.transform, classes

    @classmethod
    def load(cls, name: str, weights: Path | None, image_size: int | None) -> "TorchvisionNetwork":
        loaded = TorchvisionBackbone.load(name, weights, image_size, "mean")
        backbone = loaded.describe()["arguments"]
        published = require("torchvision.models").get_model_weights(backbone["architecture"])
        classes = list(published.DEFAULT.meta["categories"])
        if "num_classes" in backbone["arguments"]:
            classes = list(map(str, range(backbone["arguments"]["num_classes"])))
        elif weights is not None:
            # Keep `num_classes`, because saved sweeps identify the model by a hash that has it.
            backbone["arguments"] = backbone["arguments"] | {"num_classes": len(classes)}
        network = cls(backbone, classes)
        network.take_state(loaded.model.state_dict(prefix="model."))
        return network
