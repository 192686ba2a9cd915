"""Decides which Hugging Face architectures can have their weights edited, and explains refusals."""

from typing import Any

from cct.core.errors import InputError
from cct.core.extras import require
from cct.outputs import OUTPUTS
from cct.outputs.output import FOR_IMAGES, FOR_TEXTS, WITHOUT_A_HEAD, Output
from cct.sources.backbone import PIXELS

_ENDINGS = {"ForCausalLM": "AutoModelForCausalLM", "ForPreTraining": "AutoModelForMaskedLM"}
"""Maps the suffix of a checkpoint's architecture name to a transformers Auto class.

This is the fallback for architectures that no supported Auto class lists.
"""


def _refusal(name: str, what: str) -> InputError:
    supported = "; ".join(each.description for each in OUTPUTS.values())
    return InputError(
        f"source: {name} is {what}. Editing in place takes: {supported}. To train a new head on "
        "its features, remove `space.transfer` and give `data.target`."
    )


def output_of(loader: str, config: Any) -> Output | None:
    kinds = (each for each in OUTPUTS.values() if loader in each.loaders)
    return next((each for each in kinds if each.describes(config)), None)


def _described(config: Any) -> str:
    saved = next(iter(config.architectures or ()), "")
    if saved.endswith("ForTokenClassification"):
        return f"a tagger ({saved}), which labels each token"
    if hasattr(config, "vision_config") and "For" in saved:
        return f"a model for images and text ({saved}), of a family that is not supported"
    if config.is_encoder_decoder and "For" in saved:
        return f"an encoder-decoder model ({saved}), which is not supported"
    if "For" in saved or "Head" in saved:
        return f"a {saved}, whose kind of head is not supported"
    return f"a {saved or 'bare encoder'}, so it has no head to keep"


def loader_for(name: str, config: Any) -> str:
    """Name the Auto class that gives the architecture which the checkpoint was saved from."""
    transformers, saved = require("transformers"), config.architectures or []
    offered = {}
    for loader in dict.fromkeys(name for each in OUTPUTS.values() for name in each.loaders):
        if found := getattr(transformers, loader)._model_mapping.get(type(config), ()):
            offered[loader] = found if isinstance(found, tuple) else (found,)
    if WITHOUT_A_HEAD in offered and offered[WITHOUT_A_HEAD][0].main_input_name != PIXELS:
        # A bare text encoder gives a vector for each token, and does not say how to pool them.
        del offered[WITHOUT_A_HEAD]
    loaders = [n for n, classes in offered.items() if any(c.__name__ in saved for c in classes)]
    loaders += [
        loader
        for ending, loader in _ENDINGS.items()
        if loader in offered and any(each.endswith(ending) for each in saved)
    ]
    if loaders and output_of(loaders[0], config):
        return loaders[0]
    if loaders and loaders[0] in (FOR_TEXTS, FOR_IMAGES):
        raise _refusal(name, "a regression model with several outputs")
    raise _refusal(name, _described(config))
