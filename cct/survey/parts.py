"""Parts of an input that should not tell its class, such as an image's rim or a text's length."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from cct.data.modalities.images import ENCODED_SIDE, square_pixels
from cct.data.modalities.text import TextEncoder, words_of
from cct.data.variants.english import stop_words
from cct.data.variants.places import texts_of
from cct.survey.sketch import Matrix

TELLS_THE_CLASS, ONE_SIDE_TELLS = 0.7, 0.5
"""A part is a shortcut from this balanced accuracy, on a scale from 0 (chance) to 1.

Most parts rightly tell a little, as the sky does of a bird. One side of a pair should tell nothing.
"""

RIM = 0.1
"""The rim is this share of each side. A wider one would show much of the subject."""

COLOUR_LEVELS = 4
"""Each channel is cut into this many levels, which gives a histogram of 64 colours."""

SIDE_BUCKETS = 512
"""The words of one side of a pair are hashed into this many buckets."""

_MARKS = ".,!?:;\"'()-*@#/&%\n"
_NEGATIONS = {"no", "not", "never", "nothing", "none", "nobody", "nor", "neither", "cannot", "but"}

Items = Sequence[Any]


@dataclass(frozen=True)
class Part:
    title: str
    """The part's name in a report's sentences, such as "a text's length"."""
    features: Callable[[Items], Matrix]
    """Computes the part's features from opened inputs."""
    least: float = TELLS_THE_CLASS


def _colours(images: Items) -> Matrix:
    levels = square_pixels(list(images), ENCODED_SIDE).flatten(2).numpy() // (256 // COLOUR_LEVELS)
    colours = np.ravel_multi_index(tuple(levels.transpose(1, 0, 2)), (COLOUR_LEVELS,) * 3)
    counts = [np.bincount(each, minlength=COLOUR_LEVELS**3) for each in colours]
    return np.sqrt(np.stack(counts) / colours.shape[1])


def _size(images: Items) -> Matrix:
    return np.log([image.size for image in images])


def _rim(image: Image.Image) -> Image.Image:
    rim, (left, top) = image.copy(), (RIM * side for side in image.size)
    ImageDraw.Draw(rim).rectangle((left, top, image.width - left, image.height - top), "grey")
    return rim


def image_parts(features_of: Callable[[Items], Matrix]) -> dict[str, Part]:
    """List the parts of an image. `features_of` runs images through an early layer."""
    return {
        "colours": Part("a picture's colours", _colours),
        "size": Part("a picture's size", _size),
        "rim": Part("a picture's rim", lambda images: features_of(list(map(_rim, images)))),
    }


def _length(rows: Items) -> Matrix:
    lengths = [[n for t in texts_of(row) for n in (len(t), len(t.split()))] for row in rows]
    return np.log1p(lengths)


def _punctuation(rows: Items) -> Matrix:
    def marks(text: str) -> list[bool]:
        cases = [text[:1].isupper(), text.isupper(), bool(re.search(r"\d", text))]
        return [*(mark in text for mark in _MARKS), *(text.endswith(m) for m in ".!?"), *cases]

    return np.array([marks(" ".join(texts_of(row))) for row in rows], float)


def _function_words(rows: Items) -> Matrix:
    used = (set(words_of(" ".join(texts_of(row)))) for row in rows)
    listed = sorted(stop_words() - _NEGATIONS)
    return np.array([[word in own for word in listed] for own in used], float)


def _side(side: int, rows: Items) -> Matrix:
    return TextEncoder(SIDE_BUCKETS)([row[side] for row in rows]).double().numpy() / 255


def text_parts(*, are_pairs: bool) -> dict[str, Part]:
    parts = {
        "length": Part("a text's length", _length),
        "punctuation": Part("a text's punctuation and capitals", _punctuation),
        "function_words": Part('words such as "the" and "of"', _function_words),
    }
    for side, name in enumerate(("first", "second") if are_pairs else ()):
        parts[f"{name}_text"] = Part(f"a pair's {name} text", partial(_side, side), ONE_SIDE_TELLS)
    return parts
