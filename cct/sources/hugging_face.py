"""Hugging Face's text and image encoders, each with its own tokenizer or image processor."""

import inspect
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from cct.core.console import warn
from cct.core.errors import InputError
from cct.core.extras import require
from cct.nn.tracing import are_same
from cct.sources.backbone import ENCODED, OUTPUT_LAYER, PIXELS, TOKEN_MASK, Backbone, Tensors
from cct.sources.default_layers import default_layers
from cct.sources.hub import model_json
from cct.sources.second_release import second_release_reading
from cct.sources.sentence_embedding import (
    SENTENCE_LAYER,
    SentenceEmbedding,
    prompt_of,
    read_sentence_steps,
)
from cct.sources.tokens import check_tokenizer, probe_texts, token_limit
from cct.spec.schema import RULES

TOLERANCE = 1e-3
"""The allowed relative error between cct's embeddings and those of sentence-transformers.

A tighter limit would flag mere rounding.
"""


def _transformers() -> Any:
    return require("transformers")


@contextmanager
def without_progress_bars() -> Iterator[None]:
    settings = _transformers().logging
    were_shown = settings.is_progress_bar_enabled()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            settings.enable_progress_bar()


def _encoder_of(model: Any, tower: str) -> nn.Module:
    """Return the encoder of an encoder-decoder model, or one tower of a model such as CLIP."""
    # AutoModel adds a decoder to a T5 encoder that was saved alone, but its config does not say so.
    has_decoder = model.config.is_encoder_decoder or hasattr(model, "decoder")
    encoder: nn.Module = model.get_encoder() if has_decoder else getattr(model, tower, model)
    return encoder


def config_from(stored: dict[str, Any]) -> Any:
    # transformers writes infinity as {"__float__": ...}, which is decoded here. Keys such as
    # `attn_implementation` are dropped, because they could make it run code from the hub.
    values = json.loads(
        json.dumps(stored),
        object_hook=lambda found: (
            float(found["__float__"])
            if found.keys() == {"__float__"}
            else {key: v for key, v in found.items() if "_implementation" not in key}
        ),
    )
    return _transformers().AutoConfig.for_model(**values)


def follow_renames(model: Any, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Rename stored weights to the names that the installed transformers uses, while loading."""
    stored = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
    wanted = model.state_dict().keys()
    if wanted <= stored.keys() or stored.keys() <= wanted or not hasattr(model, "from_pretrained"):
        return
    with torch.random.fork_rng(devices=[]), without_progress_bars():
        loaded, report = type(model).from_pretrained(
            None, config=model.config, state_dict=dict(stored), output_loading_info=True
        )
    renamed = loaded.state_dict()
    if wanted <= renamed.keys() - report["missing_keys"]:
        for key in stored:
            del state[prefix + key]
        state.update({prefix + key: renamed[key] for key in wanted})


def _untrained(config: dict[str, Any], tower: str) -> Any:
    model = _transformers().AutoModel.from_config(
        config_from(config), dtype=torch.float32, trust_remote_code=False
    )
    encoder = _encoder_of(model, tower)
    encoder.register_load_state_dict_pre_hook(follow_renames)
    return encoder


def _pretrained(name: str, tower: str) -> tuple[dict[str, Any], Any]:
    # Weights that the checkpoint lacks, such as a pooler's, are drawn at random.
    with torch.random.fork_rng(devices=[]), without_progress_bars():
        torch.default_generator.manual_seed(0)
        model, report = _transformers().AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    encoder = _encoder_of(model, tower)
    matrices = {id(each) for each in encoder.parameters() if each.ndim > 1}
    for key, parameter in model.named_parameters():
        is_needed = id(parameter) in matrices and "pooler" not in key and "mask_token" not in key
        if is_needed and key in report["missing_keys"]:
            raise InputError(
                f"source: {name} lacks {key} of a {type(model).__name__}, so its features would "
                "be random. Choose another model, or load this one in a `python:` source."
            )
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return config, encoder


def make_lower_case(tokenizer: Any) -> None:
    """Make the tokenizer lowercase its input, as `do_lower_case` does in sentence-transformers."""
    normalizers, backend = require("tokenizers").normalizers, tokenizer.backend_tokenizer
    existing = [] if backend.normalizer is None else [backend.normalizer]
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *existing])


def _are_alike(expected: Tensor, found: Tensor) -> bool:
    return expected.shape == found.shape and bool(
        (expected - found).norm() <= TOLERANCE * expected.norm()
    )


class TextBackbone(Backbone, kind="hf_text"):
    can_be_cut = pads_rows = True

    def __init__(
        self,
        config: dict[str, Any],
        tokenizer: str,
        padding_id: int,
        max_tokens: int,
        pooling: str,
        trims_padding: bool = False,
        sentence: dict[str, Any] | None = None,
        prompt: str = "",
        marks_types: bool = False,
    ) -> None:
        """Build a text encoder with untrained weights.

        Set `trims_padding` if the model adds padding of its own, as Longformer does, which must be
        cut from its outputs. `prompt` goes before each text. Set `marks_types` if the tokenizer
        gives several token type ids even within a single text, as XLNet's does.
        """
        super().__init__()
        self.prompt, self.marks_types = prompt, marks_types
        self.trims_padding = trims_padding
        self.pooling = pooling
        self.model = _untrained(config, "text_model")
        self.sentence = None if sentence is None else SentenceEmbedding(**sentence)
        self.padding_id = padding_id
        self.max_tokens = max_tokens
        self.tokenizer = require("tokenizers").Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        side = (self.tokenizer.truncation or {}).get("direction", "right")
        self.tokenizer.enable_truncation(max_tokens, direction=side)

    @classmethod
    def load(
        cls,
        name: str,
        max_tokens: int | None,
        pooling: str,
        rules: int = RULES,
        prompt: str | None = None,
    ) -> "TextBackbone":
        """Load a pretrained text encoder.

        `rules` is the version of cct's preprocessing. Version 1 is that of the first two releases.
        """
        if pooling not in ("mean", "cls"):
            raise InputError(
                f"source.pooling: texts differ in length, so '{pooling}' does not apply. Use mean "
                "or cls."
            )
        config, encoder = _pretrained(name, "text_model")
        tokenizer = _transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        longest = token_limit(encoder, tokenizer)
        check_tokenizer(name, tokenizer, max_tokens, longest)
        embedder = model_json(name, "sentence_bert_config.json")
        most = max_tokens or min(longest, embedder.get("max_seq_length") or longest)
        prompt = prompt_of(name, prompt)
        sentence, weights = read_sentence_steps(name, tokenizer, prompt) or (None, {})
        options: dict[str, Any] = {"sentence": sentence, "prompt": prompt}
        if rules == 1:
            most, options, weights = second_release_reading(max_tokens, most, options, weights)
        else:
            if embedder.get("do_lower_case"):
                make_lower_case(tokenizer)
            options["marks_types"] = any(tokenizer("a").get("token_type_ids", ()))
        tokenizer.backend_tokenizer.enable_truncation(most, direction=tokenizer.truncation_side)
        stored, padding = tokenizer.backend_tokenizer.to_str(), tokenizer.pad_token_id or 0
        build = partial(cls, config, stored, padding, most, pooling, **options)
        backbone = build()
        if backbone._pads_its_input():
            backbone = build(trims_padding=True)
        if backbone.sentence is not None:
            backbone.sentence.load_state_dict(weights)
        backbone.model.load_state_dict(encoder.state_dict())
        if pooling == "cls" and backbone._is_causal():
            raise InputError(
                f"source.pooling: the first token of {name} sees none of the later ones, so 'cls' "
                "says nothing of a text. Use mean."
            )
        if rules > 1:
            backbone._check_against_transformers(name, encoder, tokenizer)
            backbone._check_against_sentence_transformers(name, tokenizer)
        return backbone

    @torch.no_grad()
    def _check_against_transformers(self, name: str, encoder: Any, tokenizer: Any) -> None:
        options = {"truncation": True, "max_length": self.max_tokens, "return_tensors": "pt"}
        for text in probe_texts(tokenizer):
            expected = encoder(**tokenizer([self.prompt + text], **options))[0]
            found = self.eval().model(**self.preprocess([text], expected))[0]
            if not _are_alike(expected, found):
                raise InputError(
                    f"source: cct cannot run {name} as transformers does: their outputs differ. "
                    "Wrap the model in a `python:` source."
                )

    @torch.no_grad()
    def _check_against_sentence_transformers(self, name: str, tokenizer: Any) -> None:
        """Check that cct's reimplementation of sentence-transformers gives the same embeddings."""
        if not model_json(name, "modules.json"):
            return
        if self.sentence is None:
            warn(
                f"{name} has a step of sentence-transformers that cct does not know, so "
                f"'{SENTENCE_LAYER}' is not among its layers."
            )
        elif find_spec("sentence_transformers"):
            with without_progress_bars():
                library = require("sentence_transformers").SentenceTransformer(name, device="cpu")
            library.float().max_seq_length = self.max_tokens
            for text in (*probe_texts(tokenizer), "A Text With Capitals"):
                expected = library.encode(
                    [text], prompt=self.prompt, convert_to_tensor=True, show_progress_bar=False
                )
                if not _are_alike(expected, self.call(self.preprocess([text], expected))):
                    raise InputError(
                        f"source: cct cannot run {name} as sentence-transformers does: their "
                        "embeddings differ. Embed the texts with that library, and give the "
                        "vectors as `data.kind: features`."
                    )

    def _pads_its_input(self) -> bool:
        texts, rows = ["a b c"] * 2, torch.empty(2)
        tokens = self.run(texts, rows)[1].shape[1]
        shapes = self.eval().trace(texts, rows)
        return any(len(shapes[n]) == 2 and shapes[n][0] > tokens for n in default_layers(shapes))

    @torch.no_grad()
    def _is_causal(self) -> bool:
        first = self.eval()(["a b c d e f", "a g"], torch.empty(2), [OUTPUT_LAYER])[OUTPUT_LAYER]
        return torch.allclose(first[0], first[1], atol=1e-6)

    def batch_first(self, output: Tensor, token_mask: Tensor | None) -> Tensor:
        assert token_mask is not None
        rows, tokens = token_mask.shape
        if output.ndim != 3:
            return output
        has_tokens_first = are_same(output.shape[0], tokens) and are_same(output.shape[1], rows)
        if has_tokens_first and not are_same(rows, tokens):  # XLNet puts the token axis first.
            return output.transpose(0, 1)
        return output[:, :tokens] if self.trims_padding else output

    def network(self) -> nn.Module:
        return self.model

    def named_layers(self) -> dict[str, nn.Module]:
        layers = super().named_layers()
        if self.sentence is not None:
            layers[SENTENCE_LAYER] = self.sentence
        return layers

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        are_pairs = isinstance(items[0], tuple)
        encodings = self.tokenizer.encode_batch(
            [(self.prompt + row[0], row[1]) if are_pairs else self.prompt + row for row in items]
        )

        def padded(rows: Iterable[list[int]], value: int) -> Tensor:
            tensors = [torch.tensor(row or [value]) for row in rows]
            return nn.utils.rnn.pad_sequence(tensors, True, value).to(encoded.device)

        given = {
            "input_ids": padded((each.ids for each in encodings), self.padding_id),
            TOKEN_MASK: padded(([1] * max(1, len(each)) for each in encodings), 0),
        }
        if self.marks_types or (are_pairs and getattr(self.model.config, "type_vocab_size", 0) > 1):
            given["token_type_ids"] = padded((each.type_ids for each in encodings), 0)
        return given

    def call(self, tensors: Tensors) -> Any:
        output = self.model(**{name: each for name, each in tensors.items() if name != ENCODED})
        return output if self.sentence is None else self.sentence(output[0], tensors[TOKEN_MASK])

    def run(self, items: Any, encoded: Tensor) -> tuple[Callable[[], Any], Tensor]:
        tensors = self.preprocess(items, encoded)
        rows, tokens = tensors[TOKEN_MASK].shape
        if (
            rows == tokens
        ):  # Repeat a row, so that the batch axis and the token axis differ in size.
            tensors = {name: torch.cat([each, each[:1]]) for name, each in tensors.items()}
        return partial(self.call, tensors), tensors[TOKEN_MASK]


class ImageBackbone(Backbone, kind="hf_image"):
    can_be_cut = prepares_rows_alone = True

    def __init__(self, config: dict[str, Any], processor: dict[str, Any], pooling: str) -> None:
        super().__init__()
        self.pooling = pooling
        self.model = _untrained(config, "vision_model")
        self.processor = getattr(_transformers(), processor["image_processor_type"]).from_dict(
            dict(processor)
        )

    @classmethod
    def load(cls, name: str, image_size: int | None, pooling: str) -> "ImageBackbone":
        config, encoder = _pretrained(name, "vision_model")
        if config["model_type"] == "vit_mae":
            config["mask_ratio"] = 0.0  # ViT-MAE would mask random patches even in eval mode.
        loaded = _transformers().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        processor = json.loads(loaded.to_json_string())
        if image_size is not None:
            sizes = [processor[key] for key in ("size", "crop_size") if processor.get(key)]
            final = sizes[-1] if processor.get("do_center_crop") else sizes[0]
            scale = image_size / min(final.values())
            for size in sizes:
                size.update({edge: round(pixels * scale) for edge, pixels in size.items()})
        backbone = cls(config, processor, pooling)
        backbone.model.load_state_dict(encoder.state_dict())
        return backbone

    def network(self) -> nn.Module:
        return self.model

    def preprocess(self, items: Any, encoded: Tensor) -> Tensors:
        return {
            PIXELS: self.processor(images=items, return_tensors="pt")[PIXELS].to(encoded.device)
        }

    def call(self, tensors: Tensors) -> Any:
        pixels = tensors[PIXELS]
        config, options = self.model.config, dict[str, Any]()
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            side = getattr(config, "image_size", None)
            options["interpolate_pos_encoding"] = pixels.shape[2:] != (side, side)
        if config.model_type == "vit_mae":  # ViT-MAE shuffles the patches unless given an order.
            patches = math.prod(side // config.patch_size for side in pixels.shape[2:])
            options["noise"] = torch.arange(patches, device=pixels.device).expand(
                pixels.shape[0], -1
            )
        return self.model(pixel_values=pixels, **options)
