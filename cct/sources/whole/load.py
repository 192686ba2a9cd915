"""Loads the pretrained model that a spec names, including its output head."""

from cct.core.errors import InputError, not_one_of
from cct.core.extras import require
from cct.data.kinds import kind_of
from cct.outputs import OUTPUTS
from cct.outputs.output import FOR_IMAGES, WITHOUT_A_HEAD
from cct.sources.load import USER_IMAGE_SIDE, explained
from cct.sources.user_module import UserBackbone
from cct.sources.whole.architectures import loader_for
from cct.sources.whole.chat import ChatNetwork
from cct.sources.whole.embedders import ImageEncoderNetwork, SentenceNetwork, is_sentence_model
from cct.sources.whole.hugging_face import HuggingFaceNetwork, Pretrained
from cct.sources.whole.network import Network
from cct.sources.whole.user_module import UserNetwork
from cct.sources.whole.vision import TimmNetwork, TorchvisionNetwork
from cct.spec.schema import SourceSpec, Spec

_FORMS = ("hf:NAME", "timm:NAME", "torchvision:NAME", "python:FILE:FUNCTION")
_SETTINGS = {
    "hf": {"max_tokens", "prompt"},
    "timm": {"weights"},
    "torchvision": {"weights", "image_size"},
    "python": {"weights", "image_size"},
}


def _from_hugging_face(name: str, spec: SourceSpec) -> Network:
    config = require("transformers").AutoConfig.from_pretrained(name, trust_remote_code=False)
    if is_sentence_model(name):
        return SentenceNetwork.load(name, spec.max_tokens, spec.prompt)
    if spec.prompt:
        raise InputError(
            f"source.prompt is for embedders from sentence-transformers, and {name} is not one. "
            "Remove it."
        )
    loader = loader_for(name, config)
    source = Pretrained.load(name, loader, reads_images=loader in (FOR_IMAGES, WITHOUT_A_HEAD))
    kind = ImageEncoderNetwork if loader == WITHOUT_A_HEAD else HuggingFaceNetwork
    if spec.chat and loader in OUTPUTS["reply"].loaders and source.preprocessor.chat_template:
        kind = ChatNetwork
    return kind.of(source, spec.max_tokens)


def _loaded(library: str, name: str, spec: SourceSpec, modality: str) -> Network:
    if library == "hf":
        return _from_hugging_face(name, spec)
    if library == "timm":
        return TimmNetwork.load(name, spec.weights)
    if library == "torchvision":
        return TorchvisionNetwork.load(name, spec.weights, spec.image_size)
    side = (spec.image_size or USER_IMAGE_SIDE) if modality == "images" else None
    is_text = modality == "text"
    loaded = UserBackbone.load(str(spec.name), spec.weights, side, "mean", takes_text=is_text)
    return UserNetwork(loaded.foreign, is_text, side)


def modality_of(network: Network) -> str | None:
    """Name the kind of input that the model reads, or None for a user's own module."""
    if isinstance(network, HuggingFaceNetwork):
        return "images" if network.reads_images else "text"
    return None if network.library == "python" else "images"


def with_kind_of(network: Network, request: Spec) -> Spec:
    """Settle `data.kind` as the kind of input that the model reads, and check the data's keys."""
    given = kind_of(request.data.kind).modality.name
    modality = modality_of(network) or given
    if given != modality and "kind" in request.data.model_fields_set:
        raise InputError(f"source: {request.source.name} reads {modality}. Correct `data.kind`.")
    if request.data.target and not network.output.takes_a_target:
        raise InputError(
            f"data.target: the source is {network.output.description}, so an input has no one "
            "class to match it to. Remove it."
        )
    kind = request.data.kind if given == modality else modality
    return request.model_copy(update={"data": request.data.model_copy(update={"kind": kind})})


def open_network(spec: SourceSpec, modality: str) -> Network:
    """Load the model that the spec names.

    `modality` is the kind of input, such as images. Only a user's own module needs it.
    """
    if spec.name is None:
        raise InputError("source is required to edit in place. Name the model, such as hf:NAME.")
    library, _, name = spec.name.partition(":")
    if library not in _SETTINGS or not name:
        raise not_one_of("source", "model to edit in place", spec.name, _FORMS)
    given = spec.model_dump(exclude_defaults=True).keys() - {"name", "batch_size", "chat"}
    if unused := sorted(given - _SETTINGS[library]):
        raise InputError(
            f"source.{unused[0]} does not apply to a whole {library} model. Remove it."
        )
    fix = "Check its name and weights and the connection, or name a local folder."
    with explained(spec.name, "could not be loaded", fix):
        return _loaded(library, name, spec, modality).freeze()
