"""Reading MNIST, EMNIST, Fashion-MNIST and KMNIST as their publishers or torchvision store them."""

import gzip
import math
import sys
import zipfile
import zlib
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cct.core.errors import InputError, first_line
from cct.core.extras import require
from cct.core.labels import Codes
from cct.data.tables.files import first_bytes

SIDE = 28
FOLDERS = {"mnist": "MNIST", "emnist": "EMNIST", "fashion": "FashionMNIST", "kmnist": "KMNIST"}
_UNSIGNED_BYTES = b"\x00\x00\x08"
_IMAGES_AND_LABELS = {"images-idx3": "labels-idx1", "imgs": "labels"}


@dataclass(frozen=True)
class Glyphs:
    images: NDArray[np.uint8]
    """Holds upright images of shape (rows, 28, 28)."""
    labels: Codes
    """Holds class indices that start at 0."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Codes) -> "Glyphs":
        return Glyphs(self.images[rows], self.labels[rows])


def _read_idx(content: bytes) -> NDArray[np.uint8]:
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    if not content.startswith(_UNSIGNED_BYTES):
        raise ValueError("it is no idx file of bytes")
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"its header promises {math.prod(shape):,} bytes of {len(values):,}")
    return values.reshape(shape)


def _read_array(path: Path) -> NDArray[np.uint8]:
    first_bytes(path)
    try:
        if path.suffix != ".npz":
            return _read_idx(path.read_bytes())
        with np.load(path, allow_pickle=False) as arrays:
            return np.asarray(arrays["arr_0"], np.uint8)
    except (OSError, EOFError, LookupError, ValueError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Download it again.") from None


def _image_files(root: Path, name: str) -> list[Path]:
    """Finds a data set's image files, taking one copy where torchvision keeps a `.gz` too."""
    home = root / FOLDERS[name]
    patterns = (
        ("*letters*images-idx3-ubyte*",)
        if name == "emnist"
        else ("*images-idx3-ubyte*", "*imgs.npz")
    )
    for folder in (home / "raw", home):
        found = sorted(file for pattern in patterns for file in folder.glob(pattern))
        if found:
            return list({file.name.removesuffix(".gz"): file for file in reversed(found)}.values())
    return []


def _read_pair(path: Path, name: str) -> Glyphs:
    word = next(word for word in _IMAGES_AND_LABELS if word in path.name)
    wanted = path.name.replace(word, _IMAGES_AND_LABELS[word])
    other = wanted.removesuffix(".gz") if wanted.endswith(".gz") else f"{wanted}.gz"
    labels_path = path.with_name(
        other if not path.with_name(wanted).exists() and path.with_name(other).exists() else wanted
    )
    images, labels = _read_array(path), _read_array(labels_path).astype(np.int64)
    is_letters = name == "emnist"
    if is_letters:
        labels -= 1  # EMNIST numbers its letters from 1.
    if (
        images.shape[1:] != (SIDE, SIDE)
        or labels.shape != images.shape[:1]
        or not np.isin(labels, range(26 if is_letters else 10)).all()
    ):
        raise InputError(
            f"{path} and {labels_path.name} are not {FOLDERS[name]}'s images and their labels. "
            "Download both again."
        )
    return Glyphs(images.transpose(0, 2, 1) if is_letters else images, labels)


def _download(root: Path, name: str) -> None:
    kind = getattr(require("torchvision.datasets"), FOLDERS[name])
    try:
        with redirect_stdout(sys.stderr):
            kind(root, download=True, **({"split": "letters"} if name == "emnist" else {}))
    except (OSError, RuntimeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"data.download: {FOLDERS[name]} could not be fetched ({first_line(error)}). Check the "
            f"connection, or put its files in {root / FOLDERS[name] / 'raw'}."
        ) from None


def read_glyphs(root: Path, name: str, *, download: bool) -> tuple[Glyphs, Glyphs]:
    """Returns the training and the test images without duplicates. Either may be empty."""
    if download and not _image_files(root, name):
        _download(root, name)
    files = _image_files(root, name)
    if not files:
        raise InputError(
            f"data.path: {root} has no {FOLDERS[name]} images. Put the publisher's files in "
            f"{root / FOLDERS[name] / 'raw'}, or set `data.download: true`."
        )
    is_test = {file: "test" in file.name or "t10k" in file.name for file in files}
    parts = {
        file: _read_pair(file, name) for file in sorted(files, key=lambda f: (not is_test[f], f))
    }
    whole = Glyphs(
        np.concatenate([part.images for part in parts.values()]),
        np.concatenate([part.labels for part in parts.values()]),
    )
    tested = sum(len(part) for file, part in parts.items() if is_test[file])
    first_with = {whole.images[row].tobytes(): row for row in reversed(range(len(whole)))}
    distinct = np.sort(list(first_with.values()))
    return whole[distinct[distinct >= tested]], whole[distinct[distinct < tested]]
