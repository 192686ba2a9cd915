"""Image files: opening one as a person sees it, and checking many before work starts."""

import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image, ImageOps

from cct import limits
from cct.data.cells import place
from cct.data.files import refuse_web_page
from cct.data.hashing import short_hash
from cct.errors import InputError, first_line
from cct.progress import progress_bar

CHECKED_AT_ONCE = 256


def as_rgb(image: Image.Image) -> Image.Image:
    """Upright, 8 bits a channel, with transparent parts on white."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _read(path: str | os.PathLike[str]) -> bytes:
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


def _decode(content: bytes, path: str | os.PathLike[str], *, roughly: bool) -> Image.Image:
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
        raise InputError(
            f"the image {path} is corrupt, or is no image. Replace it, or remove its row."
        ) from None
    return image


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    return as_rgb(_decode(_read(path), path, roughly=False))


def check_images(paths: pd.Series) -> NDArray[np.uint64]:
    """Decode every file once, and return a hash of each one's content."""

    def checked(path: str) -> int | InputError:
        try:
            content = _read(path)
            _decode(content, path, roughly=True)
        except InputError as error:
            return error
        return short_hash(content)

    hashes = np.empty(len(paths), dtype=np.uint64)
    with (
        ThreadPoolExecutor(os.cpu_count()) as pool,
        progress_bar("Checking images", len(paths)) as advance,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        for start in range(0, len(paths), CHECKED_AT_ONCE):
            batch = paths.iloc[start : start + CHECKED_AT_ONCE]
            for row, result in enumerate(pool.map(checked, batch), start):
                if isinstance(result, InputError):
                    raise InputError(f"{place(paths, row)}: {result}")
                hashes[row] = result
            advance(len(batch))
    return hashes
