"""Reproduces how the first two releases ran a text encoder, so that their sweeps can resume."""

from typing import Any

from torch import Tensor

MOST_TOKENS = 512
"""The first two releases cut every text at this many tokens by default."""


def second_release_reading(
    given_tokens: int | None, most: int, options: dict[str, Any], weights: dict[str, Tensor]
) -> tuple[int, dict[str, Any], dict[str, Tensor]]:
    """Return the token limit, encoder options and embedding weights that older releases used."""
    steps = None if options["prompt"] else options["sentence"]
    sentence = steps and {name: steps[name] for name in ("pooling", "dense", "normalise")}
    dense = {name: each for name, each in weights.items() if name.startswith("dense.")}
    return given_tokens or min(most, MOST_TOKENS), {"sentence": sentence}, dense
