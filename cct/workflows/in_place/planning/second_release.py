"""Resumes a weight-editing sweep that was started by release 0.2."""

from cct.core.errors import InputError
from cct.records.migrations import second_release_tokens
from cct.sources.whole.hugging_face import HuggingFaceNetwork
from cct.sources.whole.network import Network


def as_started(network: Network, max_tokens: int | None) -> Network:
    """Configure the model as release 0.2 did, or refuse if that release ran it incorrectly."""
    if not isinstance(network, HuggingFaceNetwork) or network.reads_images:
        return network
    (text, *_), tokenizer = network.probes(), network.preprocessor
    has_end_token = network.encode([text])["input_ids"][0].tolist() != tokenizer(text)["input_ids"]
    needs_its_pad_token = getattr(network.model.config, "pad_token_id", None) is None
    if has_end_token or (network.runs_rows_alone and not needs_its_pad_token):
        raise InputError(
            "This sweep was begun by cct 0.2, which read this model otherwise than transformers "
            "does, so its trials cannot be built on. Its results and its winner still open. Run "
            "the spec again without `data.rules`, with another --out."
        )
    usual = min(second_release_tokens(network.loader), tokenizer.model_max_length)
    arguments = network.describe()["arguments"] | {"max_tokens": max_tokens or usual}
    earlier = HuggingFaceNetwork(**arguments | {"settings": None})
    earlier.take_state(network.packed().tensors)
    return earlier.freeze()
