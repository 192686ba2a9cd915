"""How the first two releases read a text encoder. A sweep that they began goes on with that."""

from typing import Any

from torch import Tensor

MOST_TOKENS = 512


def second_release_reading(
    given_tokens: int | None, most: int, options: dict[str, Any], weights: dict[str, Tensor]
) -> tuple[int, dict[str, Any], dict[str, Tensor]]:
    """The most tokens, the options of a `TextBackbone`, and its sentence embedding's weights."""
    steps = None if options["prompt"] else options["sentence"]
    sentence = steps and {name: steps[name] for name in ("pooling", "dense", "normalise")}
    dense = {name: each for name, each in weights.items() if name.startswith("dense.")}
    return given_tokens or min(most, MOST_TOKENS), {"sentence": sentence}, dense
