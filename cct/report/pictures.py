"""Pictures from a sweep's folder, ready to embed in the HTML report."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

EXAMPLE_SIDE = 224
"""Examples are shrunk to this many pixels, so that a report can be mailed."""

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


@dataclass(frozen=True)
class Picture:
    file: str
    caption: str
    encoded: str


def thumbnail_png(image: Image.Image) -> bytes:
    small, encoded = image.copy(), io.BytesIO()
    small.thumbnail((EXAMPLE_SIDE, EXAMPLE_SIDE))
    small.save(encoded, "PNG")
    return encoded.getvalue()


def encoded_png(path: Path) -> str | None:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    return base64.b64encode(content).decode() if content.startswith(PNG_SIGNATURE) else None


def read_pictures(figures: Path, captions: Mapping[str, str]) -> list[Picture]:
    """Read only the pictures in `captions`, so that a shared report leaks no file of the user's."""
    pictures = []
    for stem, caption in captions.items():
        if encoded := encoded_png(figures / f"{stem}.png"):
            pictures.append(Picture(f"{stem}.png", caption, encoded))
    return pictures
