"""A pretrained model whose weights a sweep has edited, in cct's own format."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

import cct.sources.whole.load  # noqa: F401 - a stored part is found by the kind that it declares
from cct.core.errors import InputError
from cct.core.labels import Value
from cct.data.kinds import kind_of
from cct.data.layout import Layout
from cct.data.modalities.images import ImageEncoder
from cct.data.modalities.modality import Encoder
from cct.data.modalities.text import TextEncoder
from cct.data.modalities.vectors import VectorEncoder
from cct.model.tensor_module import OwnHeadModule
from cct.nn.tracing import finite
from cct.outputs.output import PROBABILITIES
from cct.sources.backbone import Tensors
from cct.sources.whole.network import Network
from cct.storage.storable import Storable


class EditedModel(Storable, kind="edited_model"):
    """A frozen model whose weights a sweep has edited, as `cct.load_model` returns it.

    Calling it on a batch gives the model's own logits, of shape (rows, classes). A scoring model
    gives one column, and an embedder its vectors. A causal language model gives the logits of the
    next token, and a masked one those at the mask. A batch is a list of texts, of pairs of texts,
    of images or their paths, or of vectors; or a DataFrame with the sweep's input column.

    Attributes:
        classes: The class names, in the order of the logits. A language model has none.
        module: The model itself, as its own library built it.

    >>> model = load_model(edited_folder / "model")
    >>> model.classes, model.predict(["the film was good"])
    (['NEGATIVE', 'POSITIVE'], ['POSITIVE'])
    """

    def __init__(
        self,
        network: Network,
        layout: dict[str, Any],
        row_shape: list[int] | None = None,
        pixel_range: list[float] | None = None,
    ) -> None:
        """Wrap an edited network together with a description of its inputs.

        `row_shape` is the shape of one input if the inputs are vectors. `pixel_range` holds the
        pixel values of black and white for images of more than 8 bits.
        """
        super().__init__()
        self.pixel_range = pixel_range
        self.row_shape = row_shape
        self.network = network
        self.layout = Layout.from_json(layout)

    @property
    def module(self) -> torch.nn.Module:
        return self.network.model

    @property
    def classes(self) -> list[Value]:
        return list(self.network.classes)

    def take_state(self, tensors: Mapping[str, Tensor]) -> None:
        self.network.take_state({n.removeprefix("network."): each for n, each in tensors.items()})

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @property
    def encoder(self) -> Encoder:
        """The encoder that opens and checks raw inputs. The network does the preprocessing."""
        modality = kind_of(self.layout.kind).modality.name
        if modality == "features":
            return VectorEncoder(self.row_shape or [])
        if modality == "text":
            return TextEncoder(1, pair=self.layout.pair)
        return ImageEncoder(1, self.pixel_range)

    def items(self, inputs: Any) -> list[Any]:
        if isinstance(inputs, str):
            raise InputError("The model takes a batch. Put a single text or path in a list.")
        if isinstance(inputs, pd.DataFrame):
            inputs = self.encoder.from_table(inputs, str(self.layout.input))
        return list(self.encoder(inputs) if self.row_shape else self.encoder.read(inputs))

    def forward(self, inputs: Any) -> Tensor:
        return finite(self.network.answer(self.items(inputs)))

    @torch.no_grad()
    def predict(self, inputs: Any) -> list[Any]:
        """Return each row's class or token, list of labels, score or embedding."""
        return self.network.output.predictions(self(inputs), self.network.output_name)

    @torch.no_grad()
    def predict_proba(self, inputs: Any) -> NDArray[np.float64]:
        if self.network.output.served_name != PROBABILITIES:
            raise InputError(
                f"This is {self.network.output.description}, which has no "
                "probabilities. Call `predict`, or the model itself."
            )
        return self.network.probabilities(self(inputs).cpu().double()).numpy()

    def preprocess(self, inputs: Any) -> Tensors:
        """Turn a batch into the named tensors that `to_module()` takes."""
        tensors = self.network.encode(self.items(inputs))
        return {name: each.to(self.network.device) for name, each in tensors.items()}

    def to_module(self) -> torch.nn.Module:
        """Return the model without its preprocessing, which `torch.export` can record."""
        if self.network.per_token or getattr(self.network, "takes_text", False):
            raise InputError(
                "Only a model that reads tensors has this form. Use its `module` instead."
            )
        if self.network.runs_rows_alone:
            raise InputError(
                "This model cannot take padded batches, so it has no such form. Use its `module` "
                "on one text at a time."
            )
        return OwnHeadModule(self.network).eval()
