"""Opening a user's file, as bytes or as text."""

import io
import re
from pathlib import Path

from bs4 import UnicodeDammit

from cct.data.cells import fold
from cct.errors import InputError

ENCODINGS = ["utf-8", "windows-1252", "latin-1"]


def refuse_web_page(path: Path, start: bytes) -> None:
    if re.match(
        rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head)", start, re.IGNORECASE
    ):
        raise InputError(
            f"{path} is an HTML page saved under this name, as a failed download leaves. "
            "Download the file again."
        )


def opening_bytes(path: Path) -> bytes:
    """The first bytes of a file that exists, can be read, and is no web page."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Correct the path.") from None
    except OSError as error:
        raise InputError(
            f"{path} cannot be read as a file: {error.strerror}. Correct the path."
        ) from None
    refuse_web_page(path, start)
    if not start:
        raise InputError(f"{path} is empty. Export or download it again.")
    return start


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    content = path.read_bytes()
    if encoding is None:
        # The first that fits wins. A statistical guess can take good UTF-8 for something else.
        decoded = UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup
        content, encoding = (decoded or "").encode(), "utf_8"
    try:
        is_utf8 = fold(encoding).replace("-", "_") in ("utf_8", "utf8")
        return io.TextIOWrapper(
            io.BytesIO(content), "utf_8_sig" if is_utf8 else encoding, newline=""
        )
    except LookupError:
        raise InputError(
            f"data.encoding: '{encoding}' is unknown. Give one such as cp1251."
        ) from None
