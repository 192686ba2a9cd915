"""Imports optional dependencies, and says how to install one that is missing."""

import importlib
import shlex
import sys
from importlib.metadata import version
from typing import Any

from cct.core.errors import InputError

EXTRAS = {
    "vision": ("timm>=1.0.26", "torchvision>=0.26"),
    "hf": (
        "transformers>=5.9",
        "torchvision>=0.26",
        "sentence-transformers>=5.4",
        "sentencepiece>=0.2",
    ),
    "datasets": ("datasets>=4",),
    "onnx": ("onnx>=1.19", "onnxscript>=0.6", "onnxruntime>=1.23"),
}
_EXTRA_OF = {
    "timm": "vision",
    "torchvision": "vision",
    "transformers": "hf",
    "tokenizers": "hf",
    "onnxscript": "onnx",
    "onnxruntime": "onnx",
}


def _install_command(extra: str) -> str:
    """Return the pip command for an extra, pinning torch so that torchvision cannot upgrade it."""
    torch = f"torch=={version('torch').partition('+')[0]}"
    return shlex.join([sys.executable, "-m", "pip", "install", *EXTRAS[extra], torch])


def require(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        extra = _EXTRA_OF.get(package, package)
        raise InputError(
            f"This needs {package}, from cct's extra `{extra}`, which is not installed. Run: "
            f"{_install_command(extra)}"
        ) from None
