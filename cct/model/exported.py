"""The exported model: a feature extractor, an edit of its features, and a prediction head."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import cct.heads
import cct.methods
import cct.sources.load  # noqa: F401 - importing these registers the classes of stored modules
from cct.core.errors import InputError, InputWarning, listing
from cct.core.labels import MISSING, Codes, Value
from cct.data.dataset import Codebook
from cct.data.layout import Layout
from cct.data.modalities.modality import Encoder
from cct.heads.predictor import Predictor, Rows
from cct.model.tensor_module import NewHeadModule, from_origin, layers_read_by
from cct.sources.backbone import Tensors
from cct.sources.source import Source
from cct.storage.storable import Storable
from cct.targets import target_of
from cct.targets.kinds import Target


class Model(Storable, kind="model"):
    """A trained model, as a frozen `torch.nn.Module` that takes raw inputs.

    Get one from `cct.load_model`. It holds the preprocessing, the pretrained feature extractor,
    the edit that suppresses concepts, and the head that predicts the target.

    Calling the model, `predict` and `predict_proba` take `inputs` and, optionally, `labels`.
    `inputs` is a batch: a DataFrame or a list of dicts for a table, a list of paths or PIL images,
    a list of texts, or an array of vectors. `labels` maps a concept's column to each row's value.
    Only the baseline `group_thresholds` needs it, and only if `inputs` lacks that column.

    Args:
        source: The preprocessing and the feature extractor.
        predictor: The edit and the head.
        layer: The layer of `source` whose features are edited. It is None if the head reads only
            the encoded input.
        codebook: How the training data's columns and labels were read, as stored in `model.json`.

    Example:
        >>> model = load_model(sweep_folder / "model")
        >>> model.classes
        ['no', 'yes']
        >>> rows = [{"income": 70, "distance": 5, "age": 30, "channel": "web"}]
        >>> model.predict(rows)
        ['yes']
        >>> model.predict_proba(rows).shape
        (1, 2)
    """

    def __init__(
        self, source: Source, predictor: Predictor, layer: str | None, codebook: dict[str, Any]
    ) -> None:
        super().__init__()
        self.source = source
        self.predictor = predictor
        self.layer = layer
        self.codebook = Codebook.from_json(codebook)

    @property
    def layout(self) -> Layout:
        return self.codebook.layout

    @property
    def classes(self) -> list[Value]:
        """Lists the class labels in the order of the outputs. Only a classifier has any."""
        return list(self.codebook.schema.classes) if self.target.has_classes else []

    @property
    def target(self) -> Target:
        return target_of(self.codebook.schema)

    @property
    def needed_layers(self) -> list[str]:
        return layers_read_by(self.predictor, self.layer)

    @property
    def encoder(self) -> Encoder:
        return self.source.encoder

    def rows(self, layers: dict[str, Tensor]) -> Rows:
        """Returns the features that the edit and the head need, on the head's device."""
        device = next(iter(self.predictor.target.state_dict().values())).device
        return Rows.of(layers, self.layer, self.predictor.target.own is not None, device)

    def needed_concepts(self, labels: Any) -> dict[str, Codes]:
        """Encodes the concept labels that a model with per-group thresholds needs to predict."""
        if (thresholds := self.predictor.thresholds) is None:
            return {}
        codes = self.codebook.read_concept(thresholds.concept, pd.DataFrame(labels))
        if codes is None:
            raise InputError(
                f"This model has a threshold for each value of '{thresholds.concept}', so each row "
                f"needs {listing(self.codebook.concepts[thresholds.concept].columns)}. Add that "
                "column, or in Python give it as `labels`."
            )
        return {thresholds.concept: codes.clip(min=MISSING)}

    def train(self, mode: bool = True) -> Self:
        """Keeps the model in evaluation mode, even inside a parent module that is training."""
        return super().train(False)

    def _batch(self, inputs: Any) -> Any:
        is_records = isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], Mapping)
        if is_records or isinstance(inputs, pd.DataFrame | Mapping):
            return self.encoder.from_table(pd.DataFrame(inputs), str(self.layout.input))
        return inputs

    def rows_of(self, inputs: Any) -> Rows:
        batch = self._batch(inputs)
        rows = self.rows(self.source(batch, self.needed_layers))
        for warning in self.encoder.unfamiliar(batch).values():
            warnings.warn(warning, InputWarning, stacklevel=2)
        return rows

    def forward(self, inputs: Any, labels: Any = None) -> Tensor:
        """Returns logits of shape (rows, classes).

        A regression model returns predictions of shape (rows, 1). A model without a target returns
        its edited features.
        """
        if not self.target.has_head:
            return self.features(inputs)
        is_table = bool(self.codebook.input_columns) or isinstance(inputs, pd.DataFrame)
        concepts = self.needed_concepts(inputs if labels is None and is_table else labels)
        outputs = self.predictor.decide(self.predictor(self.rows_of(inputs)), concepts)
        return from_origin(outputs, self.codebook.schema.origin)

    def features(self, inputs: Any) -> Tensor:
        """Returns the features after the concepts are suppressed, with shape (rows, width)."""
        return self.predictor.representation(self.rows_of(inputs))

    @torch.no_grad()
    def predict(self, inputs: Any, labels: Any = None) -> list[Value]:
        """Returns a class label, or for regression a number, for each row."""
        if not self.target.has_head:
            raise InputError("This model has no target, and only edits. Call `features`.")
        return self.target.named(self.target.decide(self(inputs, labels)), self.codebook.schema)

    @torch.no_grad()
    def predict_proba(self, inputs: Any, labels: Any = None) -> NDArray[np.float64]:
        """Returns probabilities of shape (rows, classes), in the order of `classes`."""
        if not self.classes:
            raise InputError("This model has no classes. Call `predict` or `features`.")
        return self(inputs, labels).cpu().double().softmax(1).numpy()

    def preprocess(self, inputs: Any) -> Tensors:
        """Turns a raw batch into the named tensors that the module from `to_module()` takes."""
        return self.source.preprocess(self._batch(inputs), self.needed_layers)

    def to_module(self) -> nn.Module:
        """Returns the model without its preprocessing, for `torch.export` or `torch.jit.trace`."""
        if (thresholds := self.predictor.thresholds) is not None:
            raise InputError(
                f"This model needs each row's '{thresholds.concept}', so it is no function of "
                "its input alone. Take another trial's."
            )
        return NewHeadModule(self.source, self.predictor, self.layer, self.codebook.schema).eval()
