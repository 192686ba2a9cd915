"""What a Hugging Face text model reads: how many tokens, and made-up texts to check it on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cct.core.errors import InputError

NO_LIMIT = 1 << 30
SHORT_PROBES, LONG_PROBE = (3, 8, 19), 150
"""Lengths in tokens. Unequal ones bring out the effect of padding, and a long one of cutting."""


def token_limit(model: Any, tokenizer: Any) -> int:
    """The most tokens that the model reads; `NO_LIMIT` if it names none."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    for name, module in model.named_modules():
        # RoBERTa and its relatives count positions from after the padding's index.
        skipped = getattr(module, "padding_idx", None)
        if name.endswith("position_embeddings") and skipped is not None:
            positions = min(positions, len(module.weight) - skipped - 1)
    return int(min(tokenizer.model_max_length, positions if positions > 0 else NO_LIMIT, NO_LIMIT))


def check_tokenizer(name: str, tokenizer: Any, max_tokens: int | None, limit: int) -> None:
    if not all(tokenizer(probe_texts(tokenizer), add_special_tokens=False)["input_ids"]):
        raise InputError(
            f"source: the tokenizer of {name}, a {type(tokenizer).__name__}, gives no tokens for "
            "words of its own vocabulary. Save the model's own tokenizer beside it."
        )
    if max_tokens is not None and max_tokens > limit:
        raise InputError(f"source.max_tokens: {name} reads at most {limit} tokens. Lower it.")


def probe_texts(tokenizer: Any, lengths: Sequence[int] = SHORT_PROBES) -> list[str]:
    """Texts of about so many tokens, drawn from the tokenizer's own vocabulary."""
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
    generator = np.random.default_rng(0)
    return [tokenizer.decode(generator.choice(ordinary, each).tolist()) for each in lengths]
