"""Hugging Face's text and image encoders, each with its own tokenizer or image processor."""

import json
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cct.errors import InputError
from cct.extras import require
from cct.sources.backbone import Backbone

DEFAULT_MOST_TOKENS = 512


def _transformers() -> Any:
    transformers = require("transformers")
    transformers.logging.disable_progress_bar()
    return transformers


def _encoder_of(model: Any, tower: str) -> nn.Module:
    """The part that reads this kind of input, in a model of two parts."""
    encoder: nn.Module = (
        model.get_encoder() if model.config.is_encoder_decoder else getattr(model, tower, model)
    )
    return encoder


def _untrained(config: dict[str, Any], tower: str) -> nn.Module:
    transformers = _transformers()
    model = transformers.AutoModel.from_config(
        transformers.AutoConfig.for_model(**config), dtype=torch.float32
    )
    return _encoder_of(model, tower)


def _pretrained(name: str, tower: str) -> tuple[dict[str, Any], nn.Module]:
    # Weights that the checkpoint lacks, such as a pooler's, are drawn at random.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        model = _transformers().AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False
        )
    config = json.loads(model.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    return config, _encoder_of(model, tower)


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
        self.tokenizer.enable_truncation(max_tokens)

    @classmethod
    def load(cls, name: str, max_tokens: int | None, pooling: str) -> "TextBackbone":
        if pooling not in ("mean", "cls"):
            raise InputError(
                f"source.pooling: texts differ in length, so '{pooling}' does not apply. Use mean "
                "or cls."
            )
        config, encoder = _pretrained(name, "text_model")
        tokenizer = _transformers().AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        longest = min(tokenizer.model_max_length, config.get("max_position_embeddings") or 1 << 30)
        if max_tokens is not None and max_tokens > longest:
            raise InputError(f"source.max_tokens: {name} reads at most {longest} tokens. Lower it.")
        most = max_tokens or min(longest, DEFAULT_MOST_TOKENS)
        backbone = cls(
            config, tokenizer.backend_tokenizer.to_str(), tokenizer.pad_token_id or 0, most, pooling
        )
        backbone.model.load_state_dict(encoder.state_dict())
        return backbone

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
        return lambda: self.model(pixel_values=pixels), None
