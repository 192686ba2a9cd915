"""Importing a library that only some sources need."""

import importlib
from typing import Any

from cct.errors import InputError

_EXTRA_OF = {"timm": "vision", "torchvision": "vision", "transformers": "hf", "tokenizers": "hf"}


def require(module: str) -> Any:
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise
        raise InputError(
            f"The spec needs {package}, which is not installed. In cct's folder, run: "
            f'pip install ".[{_EXTRA_OF[package]}]"'
        ) from None
