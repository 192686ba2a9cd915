"""The exported model: the source and the very predictor that a trial scored."""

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
import cct.sources.load  # noqa: F401 - a stored part is found by the kind that its class declares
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


class Model(Storable, kind="model"):
    """An exported model: a frozen `torch.nn.Module` from raw input to logits.

    A batch is a DataFrame or a list of dicts for a table, a list of paths or PIL images, a list
    of texts, or an array of vectors. Logits have the shape (rows, classes). For a numeric target
    it returns predictions of shape (rows, 1), and without a target the edited features.

    >>> model = load_model(sweep_folder / "model")
    >>> model.classes
    ['no', 'yes']
    >>> rows = [{"income": 70, "distance": 5, "age": 30, "channel": "web"}]
    >>> model(rows).shape, model.predict(rows)
    (torch.Size([1, 2]), ['yes'])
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
        """Empty unless the target is classes."""
        schema = self.codebook.schema
        return list(schema.classes) if schema.task == "classification" else []

    @property
    def needed_layers(self) -> list[str]:
        return layers_read_by(self.predictor, self.layer)

    @property
    def encoder(self) -> Encoder:
        return self.source.encoder

    def rows(self, layers: dict[str, Tensor]) -> Rows:
        """The predictor's input, on its device."""
        device = next(iter(self.predictor.target.state_dict().values())).device
        return Rows.of(layers, self.layer, self.predictor.target.own is not None, device)

    def needed_concepts(self, labels: Any) -> dict[str, Codes]:
        """The concept codes needed to predict. Empty except for `group_thresholds`."""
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
        """The model is frozen, and stays in evaluation mode inside a parent that trains."""
        return super().train(False)

    def _batch(self, inputs: Any) -> Any:
        is_records = isinstance(inputs, list) and bool(inputs) and isinstance(inputs[0], Mapping)
        if is_records or isinstance(inputs, pd.DataFrame | Mapping):
            return self.encoder.from_table(pd.DataFrame(inputs), str(self.layout.input))
        return inputs

    def _rows_of(self, inputs: Any) -> Rows:
        rows = self.rows(self.source(inputs := self._batch(inputs), self.needed_layers))
        for warning in self.encoder.unfamiliar(inputs).values():
            warnings.warn(warning, InputWarning, stacklevel=2)
        return rows

    def forward(self, inputs: Any, labels: Any = None) -> Tensor:
        """`labels` maps a concept to its values. Only the baseline `group_thresholds` needs it."""
        if self.codebook.schema.task == "none":
            return self.features(inputs)
        is_table = bool(self.codebook.input_columns) or isinstance(inputs, pd.DataFrame)
        concepts = self.needed_concepts(inputs if labels is None and is_table else labels)
        outputs = self.predictor.decide(self.predictor(self._rows_of(inputs)), concepts)
        return from_origin(outputs, self.codebook.schema.origin)

    def features(self, inputs: Any) -> Tensor:
        """The edited features, of shape (rows, width)."""
        return self.predictor.representation(self._rows_of(inputs))

    @torch.no_grad()
    def predict(self, inputs: Any, labels: Any = None) -> list[Value]:
        """One of `classes`, or a number, for each row."""
        if (schema := self.codebook.schema).task == "none":
            raise InputError("This model has no target, and only edits. Call `features`.")
        predicted, classes = target_of(schema).decide(self(inputs, labels)).tolist(), self.classes
        return [classes[code] for code in predicted] if classes else predicted

    @torch.no_grad()
    def predict_proba(self, inputs: Any, labels: Any = None) -> NDArray[np.float64]:
        """Probabilities of shape (rows, classes), in the order of `classes`."""
        if not self.classes:
            raise InputError("This model has no classes. Call `predict` or `features`.")
        return self(inputs, labels).cpu().double().softmax(1).numpy()

    def preprocess(self, inputs: Any) -> Tensors:
        """A batch as the named tensors that `to_module()` takes."""
        return self.source.preprocess(self._batch(inputs), self.needed_layers)

    def to_module(self) -> nn.Module:
        """The rest of the model, which `torch.export` and `torch.jit.trace` can record."""
        if (thresholds := self.predictor.thresholds) is not None:
            raise InputError(
                f"This model needs each row's '{thresholds.concept}', so it is no function of "
                "its input alone. Take another trial's."
            )
        return NewHeadModule(self.source, self.predictor, self.layer, self.codebook.schema).eval()
