"""Importing a library that only some sources need."""

import importlib
import shlex
import sys
from importlib.metadata import version
from typing import Any

from cct.errors import InputError

EXTRAS = {
    "vision": ("timm>=1.0.26", "torchvision>=0.26"),
    "hf": ("transformers>=5", "torchvision>=0.26"),
}
_EXTRA_OF = {"timm": "vision", "torchvision": "vision", "transformers": "hf", "tokenizers": "hf"}


def _install_command(extra: str) -> str:
    """It works however cct was installed. Unless held, torch would follow torchvision's newest."""
    torch = f"torch=={version('torch').partition('+')[0]}"
    return shlex.join([sys.executable, "-m", "pip", "install", *EXTRAS[extra], torch])


def require(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        extra = _EXTRA_OF[package]
        raise InputError(
            f"This needs {package}, from cct's extra `{extra}`, which is not installed. Run: "
            f"{_install_command(extra)}"
        ) from None
