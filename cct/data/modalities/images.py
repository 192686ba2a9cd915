"""Reading images from paths, from bytes in a table's column, or from arrays of pixels."""

import io
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from cct.core.errors import InputError
from cct.data.layout import DataFile, Layout
from cct.data.modalities.image_files import (
    as_rgb,
    check_images,
    deep_extremes,
    default_range,
    image_suffixes,
    open_image,
    pixel_range_of,
)
from cct.data.modalities.image_folders import is_image_folder, read_image_folder
from cct.data.modalities.modality import ColumnTypes, Encoder, Inputs, Modality
from cct.data.tables.dialect import place
from cct.data.tables.shards import folder_of, read_tables

FILE_COLUMN = "file"
ENCODED_SIDE = 32
"""Images used as raw pixels are resized to this side by default: 3,072 values, as in CIFAR-10."""
COMPARED_IMAGES, FAR_RANGE = 16, 10
"""New images get a warning if their pixel range is 10 times wider or narrower than in training.

That is more than lighting explains. Only 16 are sampled, since every prediction call checks.
"""


def unwrapped(cell: Any) -> Any:
    """Extracts the bytes, or else the path, from a Hugging Face image cell."""
    return (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell


def _is_image(cell: Any) -> bool:
    if isinstance(cell, bytes):
        with suppress(OSError, ValueError, Image.DecompressionBombError):
            return bool(Image.open(io.BytesIO(cell)).format)
    return isinstance(cell, str) and os.path.splitext(cell.strip())[1].lower() in image_suffixes()


def square_pixels(images: list[Image.Image], side: int) -> Tensor:
    """Resizes images to a uint8 tensor of shape (images, 3, side, side)."""
    resized = [
        np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in images
    ]
    return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2).contiguous()


class ImageEncoder(Encoder, kind="image_view"):
    def __init__(self, side: int, pixel_range: list[float] | None = None) -> None:
        super().__init__()
        self.pixel_range = pixel_range
        self.side = side

    def read(self, inputs: Any) -> list[Image.Image]:
        if isinstance(inputs, np.ndarray) and inputs.dtype == np.uint8 and inputs.shape[3:] == (3,):
            return [Image.fromarray(pixels) for pixels in inputs]
        inputs = list(map(unwrapped, inputs))
        if not all(isinstance(item, Image.Image | bytes | str | os.PathLike) for item in inputs):
            raise InputError(
                "The model takes a list of image paths or of PIL images, or bytes of shape (rows, "
                "height, width, 3)."
            )
        return [
            (as_rgb if isinstance(item, Image.Image) else open_image)(item, self.pixel_range)
            for item in inputs
        ]

    def forward(self, items: list[Image.Image]) -> Tensor:
        return square_pixels(items, self.side)

    def sample(self) -> list[Image.Image]:
        """Makes a few smooth random images of different sizes."""
        coarse = np.random.default_rng(0).integers(256, size=(3, 6, 6, 3), dtype=np.uint8)
        return [
            Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)
            for pixels, size in zip(coarse, [(261, 240), (240, 323), (97, 97)], strict=True)
        ]

    def portable(self, batch: Inputs) -> Inputs:
        if batch.dtype != object:
            return batch
        files = [each if isinstance(each, bytes) else Path(each).read_bytes() for each in batch]
        return np.array(files, object)

    def unfamiliar(self, inputs: Any) -> dict[str, str]:
        if getattr(inputs, "dtype", None) == np.uint8:
            return {}
        if (found := deep_extremes(list(map(unwrapped, inputs)), COMPARED_IMAGES)) is None:
            return {}
        low, high, example = found
        black, white = self.pixel_range or default_range(example)
        if 1 / FAR_RANGE <= (high - low) / (white - black) <= FAR_RANGE:
            return {}
        return {
            "": f"The images' values run from {low:g} to {high:g}, but the model takes {black:g} "
            f"for black and {white:g} for white. Save them on the scale of the training images."
        }


class Images(Modality):
    name = "images"
    default_source = "timm:resnet18.a1_in1k"
    batch_size = 32
    has_pictures = True

    def suits(self, cells: pd.Series) -> bool:
        return bool(np.mean([_is_image(unwrapped(cell)) for cell in cells]) > 0.5)

    def read_rows(self, file: DataFile, layout: Layout) -> pd.DataFrame:
        if is_image_folder(file.path):
            return read_image_folder(file, replace(layout, input=layout.input or FILE_COLUMN))
        if file.path.suffix.lower() in image_suffixes() and file.path.exists():
            raise InputError(
                f"{file.path} is one image. Give its folder, or a table of image paths."
            )
        return read_tables(file, layout)

    def located(self, cells: pd.Series, file: DataFile, layout: Layout) -> pd.Series:
        usual = folder_of(file.path)
        moved = usual if is_image_folder(file.path) else file.path.parent / (layout.root or "")
        folder = file.root or (moved if layout.root and moved.is_dir() else usual)

        def locate(cell: Any) -> Any:
            if isinstance(cell, bytes):
                return cell
            name = "" if cell is None else str(cell).strip().replace("\\", "/")
            return name and os.path.join(folder, name)

        files = [
            locate(unwrapped(cell)) for cell in cells.astype(object).where(cells.notna(), None)
        ]
        if not all(files):
            blank = place(cells, list(map(bool, files)).index(False))
            raise InputError(f"{blank} names no image. Fill it in, or remove the row.")
        return pd.Series(files, cells.index, object, cells.name)

    def inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        cells = frame[layout.input]
        return (
            np.stack(cells.tolist())
            if isinstance(cells.iloc[0], np.ndarray)
            else cells.to_numpy(object)
        )

    def new_inputs(self, frame: pd.DataFrame, layout: Layout, types: ColumnTypes) -> Inputs:
        check_images(frame[layout.input])
        return self.inputs(frame, layout, types)

    def hashes(self, inputs: Inputs, frame: pd.DataFrame, layout: Layout) -> NDArray[np.uint64]:
        are_files = inputs.dtype == object
        return (
            check_images(frame[layout.input])
            if are_files
            else super().hashes(inputs, frame, layout)
        )

    def encoder(
        self, train: Inputs, layout: Layout, types: ColumnTypes, side: int | None
    ) -> Encoder:
        pixel_range = pixel_range_of(list(train)) if train.dtype == object else None
        return ImageEncoder(side or ENCODED_SIDE, pixel_range)
