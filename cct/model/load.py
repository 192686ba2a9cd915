"""Loading a model that was exported as `model.json` and `model.safetensors`."""

import hashlib
import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from cct.core.console import console
from cct.core.errors import InputError, check_format, first_line
from cct.model.edited import EditedModel
from cct.model.exported import Model
from cct.model.files import DESCRIPTION_FILE, MODEL_FORMAT, WEIGHTS_FILE, Files, write_files
from cct.nn.standardiser import Standardiser
from cct.records.migrations import upgraded_model
from cct.storage.foreign import Foreign
from cct.storage.remote import local_copy, shown
from cct.storage.storable import holds_kind, unpack
from cct.storage.store import Artifact

AnyModel = Model | EditedModel


def announce_code(where: object) -> None:
    console.print(f"Running the Python code that is stored in {where}")


def load_model(path: str | os.PathLike[str], *, allow_code: bool = True) -> AnyModel:
    """Open an exported model, frozen and on the CPU.

    Args:
        path: The folder or URI that holds `model.json`, such as `runs/spec/model`.
        allow_code: Whether to run the Python code that a model with a `python:` source or method
            carries. If false, such a model is refused.

    Returns:
        A `cct.Model`, or a `cct.EditedModel` if the sweep edited a network's weights.

    Raises:
        InputError: If the model is missing or damaged, or carries code that is not allowed.

    Example:
        >>> model = load_model(sweep_folder / "model", allow_code=False)
        >>> model.predict([{"income": 70, "distance": 5, "age": 30, "channel": "web"}])
        ['yes']
    """
    location = os.fspath(path)
    with local_copy(location, DESCRIPTION_FILE, WEIGHTS_FILE) as folder:
        return load_folder(folder, shown(location), allow_code=allow_code)


def load_files(files: Files) -> AnyModel:
    """Loads a model from its files' contents, by the same code that loads a user's folder."""
    with TemporaryDirectory(prefix="cct-model-") as scratch:
        write_files(files, Path(scratch))
        return load_folder(Path(scratch), None, allow_code=True)


def _checked_weights(path: Path, checksum: str | None) -> dict[str, Tensor]:
    """Loads the weights and verifies their checksum. Models from the first release have none."""
    with path.open("rb") as file:
        if checksum and hashlib.file_digest(file, "sha256").hexdigest() != checksum:
            raise InputError(
                f"{path} is damaged: its checksum is not the one in {DESCRIPTION_FILE}. Copy or "
                "export the model again."
            )
    return safetensors.torch.load_file(path)


def load_folder(folder: Path, name: str | None, *, allow_code: bool) -> AnyModel:
    """Loads the model in a local folder.

    `name` is the location to show in messages. It is None for a folder that cct has just written.
    """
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
        weights = _checked_weights(folder / WEIGHTS_FILE, notes.get("sha256"))
        if holds_kind(notes["module"], Foreign.kind):
            if not allow_code:
                raise InputError(
                    f"{name} holds Python code, which loading it would run. If you trust its "
                    "author, leave out --no-code, or `allow_code=False` in Python."
                )
            if name is not None:
                announce_code(name)
        with torch.random.fork_rng(devices=[]):
            stored = Artifact(weights, {"module": upgraded_model(notes["module"])})
            is_edited = notes["module"]["kind"] == EditedModel.kind
            model = unpack(stored, EditedModel) if is_edited else unpack(stored, Model)
        if any(isinstance(m, Standardiser) and not m.scale.all() for m in model.modules()):
            raise ValueError("it would divide by zero")
        return model
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(
            f"You may not read {error.filename}. Have its owner allow that, as with chmod a+r."
        ) from None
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
