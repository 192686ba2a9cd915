"""Changes to an image that should not matter. Each is called as `transform(image, rng)`."""

import io
import re
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from cct.core.errors import InputError, not_one_of
from cct.data.hashes import short_hash
from cct.spec.loader import PYTHON_PREFIX
from cct.spec.schema import ConceptSpec
from cct.storage.user_code import errors_as_input, open_reference

Change = Callable[[Image.Image, np.random.Generator], Image.Image]

MARK_CHARACTERS = 6
"""ImageNet-W's watermark has six characters."""
WORD_LENGTHS = (2, 3, 6)
"""A watermark often repeats a short word."""
MARK_SIZE = (0.13, 0.18)
"""A character's height, as a share of the image's shorter side. ImageNet-W's is 0.16."""
MARK_TOP = (0.25, 0.55)
"""The range of the mark's distance from the top, as a share of the height. ImageNet-W's is 0.4."""
MARK_COLOUR = (255, 255, 255, 128)
"""White at half opacity, as in ImageNet-W."""
BORDER = (0.1, 0.16)
"""A border's width, as a share of the shorter side. A model's own crop would cut off a thin one."""

CAST = (0.1, 0.2)
"""A colour cast raises one channel and lowers another by this share, like a wrong white balance."""

SHIFT = 0.01
"""A shift moves an image by this share of its shorter side, which a person would not notice."""

_CHINESE = "".join(
    bytes([row, cell]).decode("gb2312") for row in range(0xB0, 0xD7) for cell in range(0xA1, 0xFF)
)
"""The Chinese characters in everyday use, which are the first level of GB 2312."""
_CHINESE_FONTS = re.compile(r"cjk|sourcehan|wqy|msyh|simsun|pingfang|hiragino|songti", re.I)


def _greyscale(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.grayscale(image)


def _flip(image: Image.Image, _: np.random.Generator) -> Image.Image:
    return ImageOps.mirror(image)


def _jpeg(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=int(rng.integers(10, 31)))
    return Image.open(encoded)


def _blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(rng.uniform(0.004, 0.01) * min(image.size)))


def _border(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    colours = ("black", "white", tuple(rng.integers(256, size=3).tolist()))
    width = max(1, round(rng.uniform(*BORDER) * min(image.size)))
    return ImageOps.expand(image, width, colours[rng.integers(len(colours))]).resize(image.size)


def _colour_cast(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    gains = 1 + rng.uniform(*CAST) * rng.permutation([-1, 0, 1])
    return Image.fromarray((np.asarray(image) * gains).clip(0, 255).round().astype(np.uint8))


def _shift(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    step = max(1, round(SHIFT * min(image.size)))
    left, top = (step * (1 + rng.choice([-1, 1], 2))).tolist()
    padded = np.pad(np.asarray(image), [(step, step), (step, step), (0, 0)], "reflect")
    return Image.fromarray(padded[top : top + image.height, left : left + image.width])


def _watermark(fonts: dict[str, str], image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Draw random characters on the image. `fonts` lists those that each font file has."""
    file = list(fonts)[rng.integers(len(fonts))]
    word = rng.integers(len(fonts[file]), size=rng.choice(WORD_LENGTHS))
    text = "".join(fonts[file][n] for n in np.resize(word, MARK_CHARACTERS))
    font = ImageFont.truetype(file, max(4, round(rng.uniform(*MARK_SIZE) * min(image.size))))
    left = rng.uniform() * max(0, image.width - font.getlength(text))
    mark = Image.new("RGBA", image.size, (*MARK_COLOUR[:3], 0))
    ImageDraw.Draw(mark).text(
        (left, rng.uniform(*MARK_TOP) * image.height), text, MARK_COLOUR, font
    )
    return Image.alpha_composite(image.convert("RGBA"), mark)


def chinese_fonts() -> list[str]:
    from matplotlib import font_manager

    return sorted(f for f in font_manager.findSystemFonts() if _CHINESE_FONTS.search(Path(f).name))


def _fonts(named: Path | None, where: str) -> dict[str, str]:
    from matplotlib import font_manager

    fonts = {}
    for file in [str(named)] if named else chinese_fonts():
        try:
            known = font_manager.get_font(file).get_charmap()
        except (OSError, RuntimeError):
            raise InputError(
                f"{where}.font: {file} is no font. Name a .ttf or .otf file."
            ) from None
        chinese = "".join(each for each in _CHINESE if ord(each) in known)
        fonts[file] = chinese or string.ascii_letters + string.digits
    if not fonts:
        raise InputError(
            f"{where}: `watermark` writes Chinese characters, and no font for them is installed. "
            "Install one, such as fonts-noto-cjk, or name any font's file in `font`."
        )
    return fonts


BUILT_IN: dict[str, Change] = {
    "greyscale": _greyscale,
    "jpeg": _jpeg,
    "blur": _blur,
    "flip": _flip,
    "border": _border,
    "colour_cast": _colour_cast,
    "shift": _shift,
}


@dataclass(frozen=True)
class Transform:
    where: str
    change: Change
    identity: str
    """A string for cache keys, which differs whenever the transformed images may differ."""

    @classmethod
    def of(cls, concept: str, given: ConceptSpec) -> "Transform":
        name, where = str(given.transform), f"concepts.{concept}"
        if name.startswith(PYTHON_PREFIX):
            file, function = open_reference(name, f"{where}.transform")
            return cls(where, file.member(function), f"{function} {file.code()}")
        if name == "watermark":
            fonts = _fonts(given.font, where)
            hashes = [short_hash(Path(file).read_bytes()) for file in fonts]
            return cls(where, partial(_watermark, fonts), f"{name} of words in {hashes}")
        if name not in BUILT_IN:
            choices = ["watermark", *BUILT_IN, "python:FILE:FUNCTION"]
            raise not_one_of(f"{where}.transform", "transform", name, choices)
        return cls(where, BUILT_IN[name], name)

    def __call__(self, image: Image.Image, rng: np.random.Generator) -> Image.Image:
        with errors_as_input(f"{self.where}.transform"):
            changed = self.change(image.copy(), rng)
        if not isinstance(changed, Image.Image):
            raise InputError(
                f"{self.where}.transform returned a {type(changed).__name__}. Return a PIL image."
            )
        return changed.convert("RGB")

    def check_changes(self, images: list[Image.Image]) -> None:
        rng = np.random.default_rng(0)
        if all(self(image, rng).tobytes() == image.tobytes() for image in images):
            raise InputError(
                f"{self.where}.transform leaves the images as they are. Choose one that changes "
                "them."
            )
