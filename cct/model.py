"""The exported model: the source and the very predictor that a trial scored."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

import cct.sources.autoencoder
import cct.sources.hugging_face
import cct.sources.six_layer
import cct.sources.table_view
import cct.sources.user_module
import cct.suppressors.methods  # noqa: F401 - these imports register the parts that models are made of
from cct.atomic import scratch_beside, write_json
from cct.config import INPUT_LAYER
from cct.data.dataset import Codebook
from cct.errors import InputError, check_format, first_line, listing
from cct.labels import MISSING, Codes, Value
from cct.remote import local_copy
from cct.saving.storable import Storable, pack, unpack
from cct.sources.source import Source
from cct.store import Artifact, write_tensors
from cct.task import rows_for
from cct.transfer.networks import Predictor, Rows

MODEL_FORMAT = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"


class Model(Storable, kind="model"):
    """From a batch of raw input to logits, one column for each of `classes`.

    A batch is a DataFrame or a list of dicts for a table, a list of paths or PIL images, a list
    of texts, or an array of vectors. No edit needs a concept label.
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
    def classes(self) -> list[Value]:
        return list(self.codebook.schema.classes)

    @property
    def needed_layers(self) -> list[str]:
        view = [] if self.predictor.target.own is None else [INPUT_LAYER]
        return list(dict.fromkeys(view + ([] if self.layer is None else [self.layer])))

    def rows(self, layers: dict[str, Tensor]) -> Rows:
        """What the predictor reads, on its device."""
        device = next(self.predictor.target.parameters()).device
        return rows_for(
            layers, self.layer, own_network=self.predictor.target.own is not None, device=device
        )

    def needed_concepts(self, labels: Any) -> dict[str, Codes]:
        """None, except for the baseline `group_thresholds`."""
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

    def forward(self, inputs: Any, labels: Any = None) -> Tensor:
        is_table = bool(self.codebook.input_columns)
        concepts = self.needed_concepts(inputs if labels is None and is_table else labels)
        logits = self.predictor(self.rows(self.source(inputs, self.needed_layers)))
        return self.predictor.decide(logits, concepts)

    def features(self, inputs: Any) -> Tensor:
        """The edited representation."""
        return self.predictor.representation(self.rows(self.source(inputs, self.needed_layers)))

    @torch.no_grad()
    def predict(self, inputs: Any, labels: Any = None) -> list[Value]:
        """The user's own label values."""
        return [
            self.codebook.schema.classes[code] for code in self(inputs, labels).argmax(1).tolist()
        ]


def save_model(model: Model, folder: Path, about: dict[str, Any]) -> None:
    """Write beside `folder` and then swap, so that a crash never leaves half a model."""
    scratch, old = (scratch_beside(folder) for _ in range(2))
    artifact = pack(model)
    try:
        write_tensors(artifact.tensors, scratch / WEIGHTS_FILE)
        write_json(scratch / DESCRIPTION_FILE, {"format": MODEL_FORMAT, **about, **artifact.notes})
        if folder.exists():
            folder.rename(old)
        scratch.rename(folder)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def load_model(path: str | os.PathLike[str]) -> Model:
    """Open an exported model, frozen and on the CPU. One with `python:` parts runs their code."""
    with local_copy(os.fspath(path), DESCRIPTION_FILE, WEIGHTS_FILE) as folder:
        return _load(folder)


def _load(folder: Path) -> Model:
    if not (folder / DESCRIPTION_FILE).is_file():
        inner = (folder / "model" / DESCRIPTION_FILE).is_file()
        fix = (
            f"The sweep's winner is {folder / 'model'}"
            if inner
            else "Name a folder such as runs/digits/model"
        )
        raise InputError(f"{folder} is no exported model: it has no {DESCRIPTION_FILE}. {fix}.")
    try:
        notes = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        check_format(notes.get("format"), MODEL_FORMAT, folder)
        with torch.random.fork_rng(devices=[]):
            return unpack(Artifact(load_file(folder / WEIGHTS_FILE), notes), Model)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RuntimeError,
        SafetensorError,
    ) as error:
        raise InputError(
            f"{folder} is damaged, or needs the library versions that its {DESCRIPTION_FILE} lists "
            f"({first_line(error)}). Copy or export it again."
        ) from error
