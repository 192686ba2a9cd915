"""Opening image files as RGB, and checking that all of them decode before training starts."""

import io
import math
import os
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cct.core import limits
from cct.core.console import progress_bar
from cct.core.cores import usable_cores
from cct.core.errors import InputError, first_line
from cct.data.hashes import short_hash
from cct.data.tables.dialect import place
from cct.data.tables.files import refuse_web_page

CHECKED_AT_ONCE = 256
"""Images are queued for checking this many at a time: enough to keep every thread busy, without
holding a pending task for each image of a large set.
"""
MOST_LISTED_IMAGES = 200
"""An error lists at most this many unreadable images, so that it does not flood the terminal."""
SCALED_IMAGES = 500
"""The pixel range is estimated from this many images, since reading all of them is slow."""

ImageFile: TypeAlias = bytes | str | os.PathLike[str]
"""An image file is given by its content or by its path."""
PixelRange = Sequence[float] | None
"""Gives the values of black and white in images of more than 8 bits. None means the default."""

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def default_range(image: Image.Image) -> tuple[float, float]:
    return 0, 255 if image.mode == "F" else 65535


def as_rgb(image: Image.Image, pixel_range: PixelRange = None) -> Image.Image:
    """Converts an image to upright 8-bit RGB, with transparent parts on white."""
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise InputError(
            f"An image is past the limit of {limits.IMAGE_PIXELS:,} pixels. Shrink it."
        )
    if image.mode == "F" and not np.isfinite(np.asarray(image)).all():
        raise InputError("An image holds NaN or infinity. Fill those pixels, or leave it out.")
    image = ImageOps.exif_transpose(image)
    if pixel_range is not None and _is_deep(image):
        scaled = np.interp(np.asarray(image), pixel_range, (0, 255))
        image = Image.fromarray(scaled.round().astype(np.uint8))
    elif image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _read(path: ImageFile) -> bytes:
    if isinstance(path, bytes):
        return path
    try:
        return Path(path).read_bytes()
    except FileNotFoundError:
        raise InputError(
            f"the image {path} does not exist. Correct the path, or name the "
            "folder that paths start at: `data.root` in a spec, `--root` for a model."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(
            f"the image {path} cannot be read ({first_line(error)}). Correct the path."
        ) from None


def image_suffixes() -> set[str]:
    return {suffix for suffix, kind in Image.registered_extensions().items() if kind in Image.OPEN}


def how_to_read(suffix: str) -> str | None:
    """Advises how to read a file type that Pillow cannot open, or returns None if it can."""
    if not suffix or suffix.lower() in image_suffixes():
        return None
    if suffix.lower() in (".heic", ".heif"):
        return "To read HEIC, run `pip install pillow-heif`."
    return f"To read {suffix} images, convert them to PNG or JPEG."


def _decode(content: bytes, file: ImageFile, *, roughly: bool) -> Image.Image:
    path = "given as bytes" if isinstance(file, bytes) else file
    refuse_web_page(Path(path), content[:512])
    too_large = InputError(
        f"the image {path} is past the limit of {limits.IMAGE_PIXELS:,} pixels. Shrink it."
    )
    try:
        image = Image.open(io.BytesIO(content))
        if image.width * image.height > limits.IMAGE_PIXELS:
            raise too_large
        if roughly:
            image.draft(None, (1, 1))
        image.load()
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError, ValueError):
        fix = how_to_read(Path(path).suffix) or "Replace it, or remove its row."
        raise InputError(
            f"the image {path} is corrupt, or is no image that cct reads. {fix}"
        ) from None
    return image


def open_image(file: ImageFile, pixel_range: PixelRange = None) -> Image.Image:
    return as_rgb(_decode(_read(file), file, roughly=False), pixel_range)


def deep_extremes(images: Sequence[Any], most: int) -> tuple[float, float, Image.Image] | None:
    """Samples the images of more than 8 bits, and returns their minimum, maximum and one image."""
    lows, highs, example = [], [], None
    for item in images[:: max(1, math.ceil(len(images) / most))]:
        file = io.BytesIO(item) if isinstance(item, bytes) else item
        with nullcontext(item) if isinstance(item, Image.Image) else Image.open(file) as image:
            if _is_deep(image):
                pixels, example = np.asarray(image), image
                lows.append(float(pixels.min()))
                highs.append(float(pixels.max()))
    return None if example is None else (min(lows), max(highs), example)


def pixel_range_of(images: Sequence[Any]) -> list[float] | None:
    """Chooses the values of black and white for a data set's images of more than 8 bits.

    A standard range, such as 12 bits, is used if the pixels span at least half of it. Otherwise
    their minimum and maximum are used.
    """
    if (found := deep_extremes(images, SCALED_IMAGES)) is None:
        return None
    low, high, example = found
    for white in (default_range(example)[1], 1, *(2**bits - 1 for bits in (8, 10, 12, 14, 16))):
        if low >= 0 and white / 2 <= high - low and high <= white:
            return None if white == default_range(example)[1] else [0, white]
    return [low, high] if high > low else None


def check_images(files: pd.Series) -> NDArray[np.uint64]:
    """Decodes every image once to find corrupt files, and returns a hash of each file."""

    def checked(file: ImageFile) -> int | InputError:
        try:
            content = _read(file)
            image = _decode(content, file, roughly=True)
            if image.mode == "F":
                as_rgb(image)
        except InputError as error:
            return error
        return short_hash(content)

    hashes, problems = np.empty(len(files), dtype=np.uint64), []
    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        progress_bar("Checking images", len(files)) as advance,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        for start in range(0, len(files), CHECKED_AT_ONCE):
            batch = files.iloc[start : start + CHECKED_AT_ONCE]
            for row, result in enumerate(pool.map(checked, batch), start):
                if isinstance(result, InputError):
                    problems.append(f"{place(files, row)}: {result}")
                else:
                    hashes[row] = result
            advance(len(batch))
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        # If no image can be read, the cause is shared, so one example is enough.
        shown = problems[: 1 if len(problems) == len(files) else MOST_LISTED_IMAGES]
        if len(shown) < len(problems):
            shown.append(f"And {len(problems) - len(shown):,} more.")
        heading = f"{len(problems):,} of {len(files):,} images cannot be read:"
        raise InputError("\n  ".join([heading, *shown]))
    return hashes
