"""Opens the model to scan, which is a source's name, an exported folder or a loaded object."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from cct.core.errors import InputError
from cct.core.extras import require
from cct.data.kinds import kind_of
from cct.data.modalities.images import square_pixels
from cct.model.edited import EditedModel
from cct.model.exported import Model
from cct.model.files import DESCRIPTION_FILE
from cct.model.load import load_model
from cct.sources.backbone import PIXELS
from cct.sources.hugging_face import without_progress_bars
from cct.sources.load import USER_IMAGE_SIDE
from cct.sources.whole.hugging_face import open_preprocessor
from cct.sources.whole.load import modality_of, open_network
from cct.sources.whole.network import Network
from cct.spec.schema import SourceSpec
from cct.workflows.scan.functions import FunctionNetwork


@dataclass(frozen=True)
class Given:
    """A model as the user gave it, before the kind of data is known."""

    shown: str
    source: str | None = None
    """The name by which a spec opens it, if there is one."""
    loaded: Any = None
    copy: Path | None = None
    """The scratch folder to which a loaded model was saved, so that its library's rules apply."""

    def opened(self, spec: SourceSpec, modality: str | None) -> tuple[Network, str | None]:
        """Return the model, and the kind of input that it reads if it says so."""
        model = self.loaded
        if self.source is not None:
            network = open_network(
                spec.model_copy(update={"name": self.source}), modality or "text"
            )
            return network, modality_of(network)
        if isinstance(model, EditedModel):
            return model.network, kind_of(model.layout.kind).modality.name
        if isinstance(model, Model):
            return FunctionNetwork.of(model, model.classes), model.codebook.modality.name
        if isinstance(model, nn.Module) and modality == "images":
            return FunctionNetwork.of(_on_pixels(model, spec.image_size), ()), None
        classes = getattr(model, "classes_", getattr(model, "classes", ()))
        return FunctionNetwork.of(getattr(model, "predict_proba", model), classes), None


def _on_pixels(module: nn.Module, side: int | None) -> Any:
    """Feed a module as a `python:` source is fed, with square images scaled to 0..1."""
    device = next((each.device for each in module.parameters()), "cpu")
    return lambda images: module(square_pixels(images, side or USER_IMAGE_SIDE).to(device) / 255)


def _of_folder(name: str) -> Given:
    folder = Path(name).expanduser()
    if (folder / "config.json").is_file():
        config = json.loads((folder / "config.json").read_bytes())
        library = "hf" if "model_type" in config else "timm"
        return Given(name, f"{library}:{folder.absolute()}")
    if (folder / "model.onnx").is_file() and not (folder / DESCRIPTION_FILE).is_file():
        raise InputError(f"{name} is an ONNX export. Scan one in the format hf, timm or cct.")
    return Given(name, loaded=load_model(folder))


def _libraries(model: Any) -> set[str]:
    return {each.__module__.partition(".")[0] for each in type(model).__mro__}


def _tokenizer_of(model: Any) -> Any:
    if not model.name_or_path:
        raise InputError("The model does not name its tokenizer. Give (model, tokenizer).")
    return open_preprocessor(model.name_or_path, reads_images=model.main_input_name == PIXELS)


def _saved(model: Any, folder: Path) -> str | None:
    """Save a model of transformers, sentence-transformers or timm, and return that library."""
    parts = list(model) if isinstance(model, tuple) else [model]
    libraries = _libraries(parts[0])
    if "timm" in libraries:
        require("timm.models").save_for_hf(model, folder, safe_serialization=True)
        return "timm"
    if not libraries & {"transformers", "sentence_transformers"}:
        return None
    if len(parts) == 1 and isinstance(model, require("transformers").PreTrainedModel):
        parts.append(_tokenizer_of(model))
    with without_progress_bars():
        for part in parts:
            part.save_pretrained(str(folder))
    return "hf"


def given_model(model: Any, scratch: Path) -> Given:
    """Work out what the user gave. A loaded model may be saved into the new folder `scratch`."""
    if isinstance(model, str | os.PathLike):
        name = os.fspath(model)
        if Path(name).expanduser().is_dir():
            return _of_folder(name)
        if ":" not in name:
            raise InputError(
                f"There is no folder '{name}'. Name an exported model, or a source such as "
                f"hf:{name}, timm:NAME, torchvision:NAME or python:FILE:FUNCTION."
            )
        return Given(name, name)
    shown = type(model[0] if isinstance(model, tuple) else model).__name__
    if library := _saved(model, scratch):
        return Given(shown, f"{library}:{scratch}", copy=scratch)
    if "torchvision" in _libraries(model):
        raise InputError(
            "A loaded torchvision model does not say how its images are prepared. Name it as "
            "torchvision:NAME, or give a function from a list of PIL images to logits."
        )
    if not (callable(model) or hasattr(model, "predict_proba")):
        raise InputError(
            f"A {shown} is no model. Give a model's name, a loaded model, or a function from a "
            "list of inputs to logits."
        )
    if isinstance(model, nn.Module) and model.training:
        raise InputError(
            "The model is in training mode, where dropout would pass for a reaction. Call its "
            "`eval()` first."
        )
    return Given(shown, loaded=model)
