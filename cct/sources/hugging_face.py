"""Hugging Face's text and image encoders, each with its own tokenizer or image processor."""

import inspect
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from cct.errors import InputError
from cct.extras import require
from cct.sources.backbone import OUTPUT_LAYER, Backbone

DEFAULT_MOST_TOKENS = 512


def _transformers() -> Any:
    transformers = require("transformers")
    transformers.logging.disable_progress_bar()
    return transformers


def _encoder_of(model: Any, tower: str) -> nn.Module:
    """The part that reads this kind of input, in a model of two parts."""
    # The config of an encoder that was saved alone denies the decoder that AutoModel adds.
    has_decoder = model.config.is_encoder_decoder or hasattr(model, "decoder")
    encoder: nn.Module = model.get_encoder() if has_decoder else getattr(model, tower, model)
    return encoder


def _untrained(config: dict[str, Any], tower: str) -> Any:
    transformers = _transformers()
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(**config), dtype=torch.float32
    )
    return _encoder_of(model, tower)


def _pretrained(name: str, tower: str) -> tuple[dict[str, Any], Any]:
    # Weights that the checkpoint lacks, such as a pooler's, are drawn at random.
    with torch.random.fork_rng(devices=[]):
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


def _sentence_length(name: str) -> int | None:
    """Where sentence-transformers cuts this model's texts. Its tokenizer may allow more."""
    try:
        path = _transformers().utils.cached_file(name, "sentence_bert_config.json")
    except OSError:
        return None
    return json.loads(Path(path).read_bytes()).get("max_seq_length")


class TextBackbone(Backbone, kind="hf_text"):
    def __init__(
        self, config: dict[str, Any], tokenizer: str, padding_id: int, max_tokens: int, pooling: str
    ) -> None:
        super().__init__()
        self.pooling = pooling
        self.model = _untrained(config, "text_model")
        self.padding_id = padding_id
        self.max_tokens = max_tokens
        self.tokenizer = require("tokenizers").Tokenizer.from_str(tokenizer)
        self.tokenizer.no_padding()
        side = (self.tokenizer.truncation or {}).get("direction", "right")
        self.tokenizer.enable_truncation(max_tokens, direction=side)

    @classmethod
    def load(cls, name: str, max_tokens: int | None, pooling: str) -> "TextBackbone":
        if pooling not in ("mean", "cls"):
            raise InputError(
                f"source.pooling: texts differ in length, so '{pooling}' does not apply. Use mean "
                "or cls."
            )
        config, encoder = _pretrained(name, "text_model")
        tokenizer = _transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        positions = getattr(encoder.config, "max_position_embeddings", None) or 0
        longest = min(tokenizer.model_max_length, positions if positions > 0 else 1 << 30)
        if max_tokens is not None and max_tokens > longest:
            raise InputError(f"source.max_tokens: {name} reads at most {longest} tokens. Lower it.")
        most = max_tokens or min(longest, _sentence_length(name) or longest, DEFAULT_MOST_TOKENS)
        tokenizer.backend_tokenizer.enable_truncation(most, direction=tokenizer.truncation_side)
        backbone = cls(
            config, tokenizer.backend_tokenizer.to_str(), tokenizer.pad_token_id or 0, most, pooling
        )
        backbone.model.load_state_dict(encoder.state_dict())
        if pooling == "cls" and backbone._is_causal():
            raise InputError(
                f"source.pooling: the first token of {name} sees none of the later ones, so 'cls' "
                "says nothing of a text. Use mean."
            )
        return backbone

    @torch.no_grad()
    def _is_causal(self) -> bool:
        first = self.eval()(["a b c d e f", "a g"], torch.empty(0), [OUTPUT_LAYER])[OUTPUT_LAYER]
        return torch.allclose(first[0], first[1], atol=1e-6)

    def network(self) -> nn.Module:
        return self.model

    def run(self, items: Any, viewed: Tensor) -> tuple[Callable[[], Any], Tensor]:
        tokens = [
            torch.tensor(each.ids or [self.padding_id])
            for each in self.tokenizer.encode_batch(items)
        ]
        ids = nn.utils.rnn.pad_sequence(tokens, batch_first=True, padding_value=self.padding_id).to(
            viewed.device
        )
        lengths = torch.tensor([len(each) for each in tokens], device=viewed.device)
        mask = (torch.arange(ids.shape[1], device=viewed.device) < lengths[:, None]).long()
        return lambda: self.model(input_ids=ids, attention_mask=mask), mask


class ImageBackbone(Backbone, kind="hf_image"):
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
            config["mask_ratio"] = 0.0  # It hides random patches, even in evaluation.
        loaded = _transformers().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        processor = json.loads(loaded.to_json_string())
        if image_size is not None:
            sizes = [size for key in ("size", "crop_size") if (size := processor.get(key))]
            final = sizes[-1] if processor.get("do_center_crop") else sizes[0]
            scale = image_size / min(final.values())
            for size in sizes:
                size.update({edge: round(pixels * scale) for edge, pixels in size.items()})
        backbone = cls(config, processor, pooling)
        backbone.model.load_state_dict(encoder.state_dict())
        return backbone

    def network(self) -> nn.Module:
        return self.model

    def run(self, items: Any, viewed: Tensor) -> tuple[Callable[[], Any], None]:
        pixels = self.processor(images=items, return_tensors="pt")["pixel_values"].to(viewed.device)
        config, options = self.model.config, dict[str, Any]()
        if "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters:
            own = getattr(config, "image_size", None)
            options["interpolate_pos_encoding"] = pixels.shape[2:] != (own, own)
        if config.model_type == "vit_mae":  # It sorts the patches by this, or else at random.
            patches = math.prod(side // config.patch_size for side in pixels.shape[2:])
            options["noise"] = torch.arange(patches, device=pixels.device).expand(len(pixels), -1)
        return lambda: self.model(pixel_values=pixels, **options), None
