"""Opening a user's file, as bytes or as text."""

import bz2
import gzip
import io
import lzma
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

from ftfy import guess_bytes

from cct.core.errors import InputError, listing
from cct.data.layout import DataFile

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def files_below(folder: Path) -> Iterator[PurePosixPath]:
    """Yields the relative path of every file under `folder` that is not hidden."""
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        inside = PurePosixPath(Path(parent).relative_to(folder).as_posix())
        yield from (inside / name for name in files if not is_hidden(name))


def refuse_web_page(path: Path, start: bytes) -> None:
    if re.match(
        rb"(\xef\xbb\xbf)?\s*(<\?xml[^>]*>\s*)?<(!doctype html|html|head)", start, re.IGNORECASE
    ):
        raise InputError(
            f"{path} is an HTML page saved under this name, as a failed download leaves. "
            "Download the file again."
        )


def first_bytes(path: Path) -> bytes:
    """Returns the start of a file. Refuses a file that is missing, empty or an HTML page."""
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


def _zipped_file(archive: zipfile.ZipFile) -> str:
    names = [each.filename for each in archive.infolist() if not each.is_dir()]
    names = [name for name in names if not any(map(is_hidden, name.split("/")))]
    if len(names) != 1:
        raise InputError(
            f"{archive.filename} holds {len(names):,} files: {listing(names, 5)}. Unpack it, and "
            "name one of them or their folder."
        )
    return names[0]


def data_suffix(path: Path) -> str:
    """Returns the extension that gives a file's format, such as `.csv` for `rows.csv.gz`."""
    if path.suffix.lower() == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return Path(_zipped_file(archive)).suffix.lower()
    return (path.with_suffix("") if path.suffix.lower() in _DECOMPRESSORS else path).suffix.lower()


def open_bytes(path: Path) -> BinaryIO:
    """Opens a file for reading bytes, and decompresses it if its extension says so."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            return io.BytesIO(archive.read(_zipped_file(archive)))
    if decompressor := _DECOMPRESSORS.get(path.suffix.lower()):
        with decompressor(path) as packed:
            return io.BytesIO(packed.read())
    return path.open("rb")


def open_text(file: DataFile, encoding: str | None) -> io.StringIO:
    """Decodes a file, keeping its line ends. Without an `encoding`, ftfy chooses one."""
    with open_bytes(file.path) as opened:
        content = opened.read()
    try:
        text, used = (content.decode(encoding), encoding) if encoding else guess_bytes(content)
    except LookupError:
        raise InputError(
            f"data.encoding: '{encoding}' is unknown. Give one such as cp1251."
        ) from None
    except UnicodeError:
        raise InputError(
            f"{file.path} is not text in {encoding or 'UTF-16'}. Save it as UTF-8, or correct "
            "`data.encoding`."
        ) from None
    if not encoding and not used.startswith("utf"):
        file.warnings.append(
            f"{file.path} is not UTF-8, and was read as {used.removeprefix('sloppy-')}. "
            "Save it as UTF-8, or set `data.encoding`, such as gbk, shift_jis or cp1252."
        )
    return io.StringIO(text.removeprefix("\N{BYTE ORDER MARK}"), newline="")


def read_lines(file: DataFile, encoding: str | None) -> dict[int, str]:
    """Returns the non-blank lines of a text file, keyed by line number."""
    first_bytes(file.path)
    lines = enumerate(map(str.strip, open_text(file, encoding)), 1)
    filled = {number: line for number, line in lines if line}
    if not filled:
        raise InputError(f"{file.path} has only blank lines. Save it again.")
    return filled
