"""The steps with which a sentence-transformers model turns its tokens into one embedding."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cct.sources.hub import model_file, model_json
from cct.sources.vision import read_weights

SENTENCE_LAYER = "sentence_embedding"
_POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
"""Maps each pooling mode to its flag in older configs. Modes are concatenated in this order."""
_ACTIVATIONS = {"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU, "GELU": nn.GELU}


def _pooled(tokens: Tensor, mask: Tensor, skipped: int, mode: str) -> Tensor:
    """Pool token vectors into one per text, leaving out a prompt of `skipped` tokens."""
    if mode == "cls":
        return tokens[:, skipped]
    if mode == "lasttoken":
        return tokens[torch.arange(tokens.shape[0], device=mask.device), mask.sum(1) - 1]
    places = mask.cumsum(1)
    mask = mask * (places > skipped)
    if mode == "max":
        return tokens.masked_fill(mask[..., None] == 0, -torch.inf).amax(1)
    weights = (places * mask if mode == "weightedmean" else mask)[..., None]
    total = weights.sum(1)
    return (tokens * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class SentenceEmbedding(nn.Module):
    def __init__(
        self,
        pooling: list[str],
        dense: list[list[Any]],
        normalise: bool,
        residual: Sequence[int] = (),
        skipped: int = 0,
        width: int | None = None,
    ) -> None:
        """Each entry of `dense` is a linear layer: [inputs, outputs, has bias, activation name].

        The layers numbered in `residual` add their input to their output. Pooling leaves out the
        first `skipped` tokens, and the embedding is cut to `width` at the end.
        """
        super().__init__()
        self.pooling, self.normalise, self.skipped, self.width = pooling, normalise, skipped, width
        self.dense = nn.Sequential(
            *(nn.Sequential(nn.Linear(*sizes), _ACTIVATIONS[name]()) for *sizes, name in dense)
        )
        self.residual = nn.ModuleDict()
        for number in residual:
            inputs, outputs, *_ = dense[number]
            projection = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs, False)
            self.residual[str(number)] = projection

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        embedding = torch.cat([_pooled(tokens, mask, self.skipped, m) for m in self.pooling], dim=1)
        for number, layer in self.dense.named_children():
            shortcut = self.residual[number](embedding) if number in self.residual else 0
            embedding = layer(embedding) + shortcut
        if self.normalise:
            embedding = nn.functional.normalize(embedding, dim=1)
        return embedding[:, : self.width]


def prompt_of(model: str, given: str | None) -> str:
    """Return the text, such as "query: ", that an embedding model needs before each input.

    The user's choice, `given`, comes first. If it is None, the default prompt is read from the
    model's sentence-transformers configuration.
    """
    if given is not None:
        return given
    config = model_json(model, "config_sentence_transformers.json")
    return config.get("prompts", {}).get(config.get("default_prompt_name")) or ""


def _prompt_tokens(prompt: str, tokenizer: Any) -> int:
    tokens = tokenizer(prompt)["input_ids"] if prompt else []
    if tokens and tokens[-1] in tokenizer.all_special_ids:
        return len(tokens) - 1
    return len(tokens)


def read_sentence_steps(
    model: str, tokenizer: Any, prompt: str
) -> tuple[dict[str, Any], dict[str, Tensor]] | None:
    """Read a model's pooling and dense layers, or return None if one of them is unsupported."""
    steps = [(m["type"].rpartition(".")[2], m["path"]) for m in model_json(model, "modules.json")]
    kinds = " ".join(kind for kind, _ in steps)
    if not re.fullmatch(r"Transformer Pooling( Dense)*( Normalize)?", kinds):
        return None
    pooling = model_json(model, f"{steps[1][1]}/config.json")
    flagged = [mode for mode, flag in _POOLINGS.items() if pooling.get(f"pooling_mode_{flag}")]
    modes = pooling.get("pooling_mode") or flagged
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or set(modes) - _POOLINGS.keys():
        return None
    dense, residual, weights = [], [], {}
    for number, folder in enumerate(path for kind, path in steps if kind == "Dense"):
        config = model_json(model, f"{folder}/config.json")
        files = (
            model_file(model, f"{folder}/{n}") for n in ("model.safetensors", "pytorch_model.bin")
        )
        activation = config.get("activation_function", "").rpartition(".")[2]
        file = next(filter(None, files), None)
        if file is None or activation not in _ACTIVATIONS:
            return None
        dense.append([config["in_features"], config["out_features"], config["bias"], activation])
        if config.get("use_residual"):
            residual.append(number)
        renamed = {"linear": f"dense.{number}.0", "residual": f"residual.{number}"}
        for name, tensor in read_weights(file).items():
            module, _, parameter = name.partition(".")
            weights[f"{renamed[module]}.{parameter}"] = tensor
    excluded = "" if pooling.get("include_prompt", True) else prompt
    optional = {
        "residual": residual,
        "skipped": _prompt_tokens(excluded, tokenizer),
        "width": model_json(model, "config_sentence_transformers.json").get("truncate_dim"),
    }
    arguments = {"pooling": modes, "dense": dense, "normalise": "Normalize" in kinds}
    return arguments | {name: value for name, value in optional.items() if value}, weights
