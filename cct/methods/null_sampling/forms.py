"""Adapters between flat feature rows and a network's input, for images, tables and vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from cct.core.errors import InputError
from cct.methods.suppressor import Hints
from cct.nn.context import DivergedError
from cct.nn.optimisers import INFERENCE_ROWS
from cct.nn.pca import Whitening
from cct.nn.standardiser import spaced_sample
from cct.storage.storable import Storable

FormName = Literal["picture", "table", "vector"]
PIXELS_AT_ONCE = 2**17
"""An inference chunk holds this many pixels, which bounds the memory of its activations."""
LARGEST_LOGIT = 60.0
"""Logits are clamped to this, well below the 88 at which `exp` overflows in float32."""


def form_name(hints: Hints, width: int) -> FormName:
    if hints.image_shape is not None:
        if math.prod(hints.image_shape) != width:
            raise InputError(
                f"Pictures of shape {hints.image_shape} do not make rows of width {width}. "
                "Give image_shape as (channels, height, width)."
            )
        return "picture"
    reached = 0
    for start, stop in sorted(hints.categories):
        if not reached <= start <= stop <= width:
            raise InputError(
                f"The one-hot block ({start}, {stop}) overlaps another or leaves the {width} "
                "columns. Give each block's own start and stop."
            )
        reached = stop
    return "table" if hints.categories else "vector"


class Form(Storable):
    """Converts flat rows into a network's input. `restore` converts an output back into rows."""

    shape: tuple[int, ...]
    """The shape of one row after conversion."""
    rows_at_once = INFERENCE_ROWS

    def restore(self, output: Tensor) -> Tensor:
        raise NotImplementedError

    def in_chunks(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Apply `function` in chunks. Gradients are kept, to learn which concepts to suppress."""
        return torch.cat([function(chunk) for chunk in rows.split(self.rows_at_once)])

    def check_edit(self, edit: Callable[[Tensor], Tensor], features: Tensor) -> None:
        """Check that the edit is finite.

        A flow's inverse can overflow although its loss did not.
        """
        if not edit(spaced_sample(features, self.rows_at_once)).isfinite().all():
            raise DivergedError(
                "suppressor diverged: its edit gives NaN or infinity. Lower its learning rate."
            )


class PictureForm(Form, kind="picture_form"):
    """Pads images with black, so that both sides can be halved `halvings` times."""

    shape: tuple[int, int, int]

    def __init__(self, image_shape: list[int], halvings: int) -> None:
        super().__init__()
        self.image_shape = channels, height, width = image_shape
        self.halvings = halvings
        self.padding = (0, -width % 2**halvings, 0, -height % 2**halvings)
        self.shape = (channels, height + self.padding[3], width + self.padding[1])
        self.rows_at_once = max(1, PIXELS_AT_ONCE // (height * width))

    def forward(self, features: Tensor) -> Tensor:
        padded = nn.functional.pad(features.unflatten(1, self.image_shape), self.padding)
        return padded.contiguous(memory_format=torch.channels_last)

    def restore(self, output: Tensor) -> Tensor:
        _, height, width = self.image_shape
        return output[:, :, :height, :width].flatten(1).clamp(0, 1)


class VectorForm(Form, kind="vector_form"):
    def __init__(self, width: int, components: int) -> None:
        super().__init__()
        self.shape = (components,)
        self.whitening = Whitening(width, components)

    @classmethod
    def fit(cls, features: Tensor, *, most: int, least: int) -> "VectorForm":
        whitening = Whitening.fit(features, most=most, least=least)
        form = cls(features.shape[1], len(whitening.spread))
        form.whitening = whitening
        return form

    def forward(self, features: Tensor) -> Tensor:
        return self.whitening(features)

    def restore(self, output: Tensor) -> Tensor:
        return self.whitening.inverse(output)


class TableForm(Form, kind="table_form"):
    """Interprets a network's output as numeric columns and as logits for each one-hot block.

    Each block has one more value, "none of these", whose logit is 0.
    """

    membership: Tensor

    def __init__(self, width: int, categories: Sequence[Sequence[int]]) -> None:
        super().__init__()
        self.shape = (width,)
        self.categories = [(start, stop) for start, stop in categories if start < stop]
        membership = torch.zeros(width, len(categories))
        for block, (start, stop) in enumerate(categories):
            membership[start:stop, block] = 1
        self.register_buffer("membership", membership, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return features

    def _log_totals(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Return the clamped logits, and the log of each block's softmax denominator."""
        logits = output.clamp(-LARGEST_LOGIT, LARGEST_LOGIT)
        return logits, (logits.exp() @ self.membership).log1p()

    def restore(self, output: Tensor) -> Tensor:
        """Set each one-hot block to its likeliest value, with straight-through gradients."""
        logits, log_totals = self._log_totals(output)
        shares = (logits - log_totals @ self.membership.T).exp()
        with torch.no_grad():
            chosen = torch.zeros_like(output)
            for start, stop in self.categories:
                best, place = logits[:, start:stop].max(1, keepdim=True)
                chosen[:, start:stop].scatter_(1, place, (best > 0).to(output.dtype))
        return (chosen + (shares - shares.detach())).where(self.membership.any(1), output)

    def mixed_loss(self, output: Tensor, features: Tensor) -> Tensor:
        """Return each row's squared error on numeric columns plus its categorical cross-entropy."""
        logits, log_totals = self._log_totals(output)
        terms = (-logits * features).where(self.membership.any(1), (output - features).square())
        return terms.sum(1) + log_totals.sum(1)
