"""Which Hugging Face architectures can be edited in place, and why the others cannot."""

from typing import Any

from cct.core.errors import InputError
from cct.core.extras import require
from cct.sources.whole.network import HeadKind

FOR_IMAGES = "AutoModelForImageClassification"
LOADERS: dict[str, HeadKind] = {
    "AutoModelForSequenceClassification": "classifier",
    FOR_IMAGES: "classifier",
    "AutoModelForCausalLM": "causal",
    "AutoModelForMaskedLM": "masked",
}
_ENDINGS = {"ForCausalLM": "AutoModelForCausalLM", "ForPreTraining": "AutoModelForMaskedLM"}
"""For checkpoints that name a renamed class, or one with further heads."""


def _refusal(name: str, what: str) -> InputError:
    return InputError(
        f"source: {name} is {what}. Editing in place takes a text or image classifier that gives "
        "each input one class, or a causal or masked language model. To train a new head on its "
        "features, remove `space.transfer` and give `data.target`."
    )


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


def output_kind(config: Any) -> str | None:
    """`multi_label` or `regression`, if transformers would not read a classifier by a softmax."""
    if config.problem_type == "regression":
        return "regression"
    is_sigmoid = getattr(config, "function_to_apply", None) == "sigmoid"
    is_multi_label = is_sigmoid or config.problem_type == "multi_label_classification"
    return "multi_label" if is_multi_label else None


def loader_for(name: str, config: Any) -> str:
    """The Auto class that gives the architecture which the checkpoint was saved from."""
    transformers, saved = require("transformers"), config.architectures or []
    offered = {
        loader: found if isinstance(found, tuple) else (found,)
        for loader in LOADERS
        if (found := getattr(transformers, loader)._model_mapping.get(type(config), ()))
    }
    loaders = [n for n, classes in offered.items() if any(c.__name__ in saved for c in classes)]
    loaders += [
        loader
        for ending, loader in _ENDINGS.items()
        if loader in offered and any(each.endswith(ending) for each in saved)
    ]
    if not loaders or (config.is_encoder_decoder and LOADERS[loaders[0]] != "classifier"):
        raise _refusal(name, _described(config))
    if LOADERS[loaders[0]] == "classifier":
        if output_kind(config) == "regression" or config.num_labels == 1:
            raise _refusal(name, "a regression or ranking model, whose outputs are scores")
        if output_kind(config) == "multi_label":
            raise _refusal(name, "a multi-label classifier, whose labels each have a sigmoid")
    return loaders[0]
