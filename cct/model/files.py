"""Writing an exported model as `model.json` and `model.safetensors`."""

import hashlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import safetensors.torch

from cct.storage.atomic import json_bytes, write_bytes
from cct.storage.store import Artifact

MODEL_FORMAT = 1
DESCRIPTION_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"

Files = dict[str, bytes]


def model_files(artifact: Artifact, about: dict[str, Any]) -> dict[str, bytes]:
    """Returns each file's contents by name. The JSON is last, as it marks the model complete."""
    weights = safetensors.torch.save(artifact.tensors)
    description = {"format": MODEL_FORMAT, **about, "sha256": hashlib.sha256(weights).hexdigest()}
    return {WEIGHTS_FILE: weights, DESCRIPTION_FILE: json_bytes(description | artifact.notes)}


def write_files(files: dict[str, bytes], folder: Path) -> None:
    """Writes all files or none. The folder, which may be a link, is never replaced."""
    with ExitStack() as undo:
        for name, content in files.items():
            path = folder.resolve() / name
            write_bytes(path, content)
            undo.callback(path.unlink)
        undo.pop_all()
