"""Hugging Face models whose output is an embedding: of a text, or of an image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from torch import Tensor

from cct.core.errors import InputError
from cct.core.extras import require
from cct.outputs.output import WITHOUT_A_HEAD
from cct.sources.backbone import TOKEN_MASK, Tensors
from cct.sources.hub import model_file, model_json
from cct.sources.hugging_face import make_lower_case, without_progress_bars
from cct.sources.sentence_embedding import SentenceEmbedding, prompt_of, read_sentence_steps
from cct.sources.tokens import token_limit
from cct.sources.whole.hugging_face import HuggingFaceNetwork, Pretrained, stored_file
from cct.sources.whole.library_check import check_is_read_alike

_SETTINGS = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json")
_STEP_FILES = ("config.json", "model.safetensors", "pytorch_model.bin")


def is_sentence_model(name: str) -> bool:
    return any(step["type"].endswith(".Pooling") for step in model_json(name, "modules.json"))


def _sentence_files(name: str) -> dict[str, str]:
    """Read the files that sentence-transformers needs beside those of transformers."""
    folders = filter(None, (step["path"] for step in model_json(name, "modules.json")))
    names = [*_SETTINGS, *(f"{folder}/{file}" for folder in folders for file in _STEP_FILES)]
    paths = {each: model_file(name, each) for each in names}
    return {each: stored_file(path) for each, path in paths.items() if path}


class SentenceNetwork(HuggingFaceNetwork, kind="sentence_network"):
    """A sentence-transformers model, including the pooling and dense layers after its encoder.

    `prompt` is a prefix, such as "query: ", that is put before every input text.
    """

    def __init__(
        self,
        loader: str,
        config: dict[str, Any],
        files: dict[str, str],
        max_tokens: int | None,
        settings: str,
        *,
        sentence: dict[str, Any],
        prompt: str,
        lower_case: bool,
    ) -> None:
        super().__init__(loader, config, files, max_tokens, settings)
        self.sentence, self.prompt = SentenceEmbedding(**sentence), prompt
        if getattr(self.model, "pooler", None) is not None:
            self.model.pooler = None  # The library never uses it, and many checkpoints lack it.
        if lower_case:
            make_lower_case(self.preprocessor)

    @classmethod
    def load(cls, name: str, max_tokens: int | None, prompt: str | None) -> Self:
        prompt = prompt_of(name, prompt)
        source = Pretrained.load(name, WITHOUT_A_HEAD, reads_images=False, unused="pooler")
        steps = read_sentence_steps(name, source.preprocessor, prompt)
        if steps is None or source.model.config.is_encoder_decoder:
            raise InputError(
                f"source: {name} has a step of sentence-transformers that cct does not know. It "
                "edits an encoder that is followed by pooling, dense layers and normalisation."
            )
        own = model_json(name, "sentence_bert_config.json")
        limit = token_limit(source.model, source.preprocessor)
        arguments = source.arguments(max_tokens or min(limit, own.get("max_seq_length") or limit))
        arguments["files"] |= _sentence_files(name)
        network = cls(
            **arguments,
            sentence=steps[0],
            prompt=prompt,
            lower_case=bool(own.get("do_lower_case")),
        )
        weights = {f"sentence.{key}": each.float() for key, each in steps[1].items()}
        weights |= source.model.state_dict(prefix="model.")
        network.take_state({k: v for k, v in weights.items() if not k.startswith("model.pooler.")})
        with without_progress_bars():
            library = require("sentence_transformers").SentenceTransformer(name, device="cpu")
        check_is_read_alike(replace(source, model=library), network)
        return network

    def identity(self) -> Any:
        arguments = self.describe()["arguments"]
        return [*super().identity(), *(arguments[n] for n in ("sentence", "prompt", "lower_case"))]

    def tokenized(self, items: Sequence[Any], **options: Any) -> Any:
        if not all(isinstance(item, str) for item in items):
            raise InputError("data.input: an embedder reads one text at a time. Name one column.")
        return self.preprocessor([self.prompt + text for text in items], **options)

    def _read(self, result: Any, inputs: Tensors) -> Tensor:
        return self.sentence(result[0].float(), inputs[TOKEN_MASK])

    def loading_lines(self) -> str:
        prompt = f", prompt={self.prompt!r}" if self.prompt else ""
        return (
            "from sentence_transformers import SentenceTransformer\n\n"
            "model = SentenceTransformer(PATH)\n"
            f'vectors = model.encode(["A text to embed."]{prompt})'
        )

    def by_its_library(self, model: Any, preprocessor: Any, item: Any) -> Tensor:
        return model.encode(
            [item], prompt=self.prompt, convert_to_tensor=True, show_progress_bar=False
        )[0].cpu()


class ImageEncoderNetwork(HuggingFaceNetwork, kind="image_encoder_network"):
    """An image encoder such as DINOv2, whose embedding is its pooled output."""

    @property
    def reads_images(self) -> bool:
        return True

    def _read(self, result: Any, inputs: Tensors) -> Tensor:
        if getattr(result, "pooler_output", None) is None:
            raise InputError(
                f"source: a {type(self.model).__name__} has no pooled output to take as its "
                "embedding. To train a new head on its features, remove `space.transfer`."
            )
        return result.pooler_output.flatten(1)
