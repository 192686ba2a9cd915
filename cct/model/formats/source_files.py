"""Copying a source model's other files, such as its licence, into the edited model's export."""

import json
import shutil
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from cct.core.errors import first_line
from cct.core.extras import require
from cct.model.formats.shards import shards_in
from cct.sources.hub import model_file

WEIGHTS = (
    *("model*.safetensors*", "pytorch_model*", "consolidated*", "tf_model*", "flax_model*"),
    *("rust_model*", "openvino_*", "optimizer.*", "*.onnx*", "*.gguf", "*.tflite", "*.mlmodel"),
    "*.ckpt*",
)
"""The usual names of weight files. These are not copied, or a server might load the old model."""
_OTHER_RUNTIMES = ("onnx/*", "openvino/*", "coreml/*", "original/*")
_TENSOR_ENDINGS = (".safetensors", ".bin", ".pt", ".pth", ".h5", ".npz", ".msgpack")


def source_folder(name: str, revision: str | None, notes: list[str]) -> Path | None:
    """Return the folder of a local or hub model. A failed download adds a warning to `notes`."""
    if Path(name).is_dir():
        return Path(name)
    if (config := model_file(name, "config.json")) is None:
        return None
    download = partial(require("huggingface_hub").snapshot_download, name, revision=revision)
    try:
        folder = Path(download(ignore_patterns=[*WEIGHTS, *_OTHER_RUNTIMES]))
        for weights in ("model*.safetensors*", "pytorch_model*"):
            if not shards_in(folder):
                download(allow_patterns=weights)
        return folder
    except Exception as error:  # The hub's client passes on whatever its connection raises.
        notes.append(
            f"The hub could not be reached ({first_line(error)}), so only those of the source's "
            "files that were at hand are carried over. Its licence may not be among them."
        )
        return config.parent


def copy_all_but_weights(source: Path, folder: Path, weights_size: int) -> list[str]:
    """Copy the source's files into `folder`, and return the names of those left out."""

    def holds_weights(path: Path) -> bool:
        # A tensor file of half the model's size or more is taken for a copy of its weights.
        is_large = path.suffix in _TENSOR_ENDINGS and 2 * path.stat().st_size >= weights_size
        return path.is_file() and (is_large or any(fnmatch(path.name, each) for each in WEIGHTS))

    # Keep the folders of sentence-transformers modules, although they may hold weights.
    listed = source / "modules.json"
    steps = {each["path"] for each in json.loads(listed.read_bytes())} if listed.exists() else ()
    left_out = []
    for path in sorted(source.iterdir()):
        if path.is_dir() and path.name.startswith("."):
            continue
        if path.name not in steps and any(map(holds_weights, [path, *path.rglob("*")])):
            left_out.append(path.name)
        elif path.is_dir():
            shutil.copytree(
                path, folder / path.name, copy_function=shutil.copyfile, dirs_exist_ok=True
            )
        else:
            shutil.copyfile(path, folder / path.name)
    return left_out
