"""Finds a Hugging Face text model's token limit, and makes up texts to test the model on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cct.core.errors import InputError

NO_LIMIT = 1 << 30
"""The token limit that stands for none. Tokenizers need an integer, and no text is this long."""
SHORT_PROBES, LONG_PROBE = (3, 8, 19), 150
"""The test texts' lengths in tokens. Unequal ones expose padding, and a long one truncation."""


def token_limit(model: Any, tokenizer: Any) -> int:
    """Return the most tokens that the model can read, or `NO_LIMIT` if it states no limit."""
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
    """Make random texts of about the given token counts from the tokenizer's vocabulary."""
    ordinary = np.setdiff1d(np.arange(tokenizer.vocab_size), tokenizer.all_special_ids)
    generator = np.random.default_rng(0)
    return [tokenizer.decode(generator.choice(ordinary, each).tolist()) for each in lengths]
