"""Views: raw input as one tensor of fixed shape. A view is the layer called `input`."""

import math
import os
import re
import unicodedata
import zlib
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cct.data.images import as_rgb, open_image
from cct.errors import InputError
from cct.saving.storable import Storable


class View(Storable):
    def read(self, inputs: Any) -> Any:
        """Check and open a batch, once, for both this view and the backbone."""
        return inputs

    def forward(self, items: Any) -> Tensor:
        raise NotImplementedError


class TensorView(View, kind="tensor_view"):
    def __init__(self, shape: list[int]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, items: Any) -> Tensor:
        rows = items if isinstance(items, Tensor) else torch.tensor(np.asarray(items))
        if rows.ndim < 2 or rows[0].numel() != math.prod(self.shape):
            raise InputError(
                f"The model takes rows of shape {tuple(self.shape)}, and got a batch of shape "
                f"{tuple(rows.shape)}. Give it vectors like those that it was trained on."
            )
        return rows.reshape(-1, *self.shape).float()


def square_pixels(images: list[Image.Image], side: int) -> Tensor:
    """Bytes of shape (images, 3, side, side)."""
    resized = [
        np.asarray(image.resize((side, side), Image.Resampling.BILINEAR)) for image in images
    ]
    return torch.from_numpy(np.stack(resized)).permute(0, 3, 1, 2).contiguous()


class ImageView(View, kind="image_view"):
    def __init__(self, side: int) -> None:
        super().__init__()
        self.side = side

    def read(self, inputs: Any) -> list[Image.Image]:
        if isinstance(inputs, np.ndarray) and inputs.dtype == np.uint8 and inputs.shape[3:] == (3,):
            return [Image.fromarray(pixels) for pixels in inputs]
        if not all(isinstance(item, Image.Image | str | os.PathLike) for item in inputs):
            raise InputError(
                "The model takes a list of image paths or of PIL images, or bytes of shape (rows, "
                "height, width, 3)."
            )
        return [
            as_rgb(item) if isinstance(item, Image.Image) else open_image(item) for item in inputs
        ]

    def forward(self, items: list[Image.Image]) -> Tensor:
        return square_pixels(items, self.side)


class TextView(View, kind="text_view"):
    """Which words a text holds, hashed into a fixed number of buckets."""

    def __init__(self, buckets: int) -> None:
        super().__init__()
        self.buckets = buckets

    def read(self, inputs: Any) -> list[str]:
        # Half of a surrogate pair, which JSON allows, cannot be encoded.
        return [
            unicodedata.normalize("NFC", str(text)).encode(errors="replace").decode()
            for text in inputs
        ]

    def forward(self, items: list[str]) -> Tensor:
        present = np.zeros((len(items), self.buckets), dtype=np.uint8)
        for row, text in enumerate(items):
            words = re.findall(r"\w+", text.casefold())
            present[row, [zlib.crc32(word.encode()) % self.buckets for word in words]] = 255
        return torch.from_numpy(present)
