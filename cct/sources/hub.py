"""Reads the files of a Hugging Face model, from a local folder or from the hub."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cct.core.extras import require
from cct.storage.store import Key

_SETTINGS = (
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "preprocessor_config.json",
    "processor_config.json",
)
_PATH_AND_VERSION_KEYS = ("transformers_version", "_name_or_path", "name_or_path")


def model_file(model: str, name: str) -> Path | None:
    try:
        return Path(require("transformers").utils.cached_file(model, name))
    except (OSError, TypeError):
        return None


def model_json(model: str, name: str) -> Any:
    """Parse one of the model's JSON files. A missing file gives an empty dict."""
    path = model_file(model, name)
    return json.loads(path.read_bytes()) if path else {}


def settings_digest(model: str, preprocessor: Any) -> str:
    """Hash the model's config, tokenizer and processor files, ignoring paths and versions."""
    contents: dict[str, Any] = {}
    for name in sorted({*_SETTINGS, *getattr(preprocessor, "vocab_files_names", {}).values()}):
        if name in _SETTINGS:
            stored = model_json(model, name).items()
            contents[name] = {
                key: value for key, value in stored if key not in _PATH_AND_VERSION_KEYS
            }
        elif path := model_file(model, name):
            contents[name] = path.read_bytes().hex()
    return Key.of("settings", 1, {"files": json.dumps(contents, sort_keys=True)}).digest


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def why_it_failed(source: str, error: BaseException) -> str | None:
    """Explain a known failure to load a model, with its fix. Other failures give None."""
    library, _, model = source.partition(":")
    if any(type(cause).__name__ == "GatedRepoError" for cause in _causes(error)):
        return (
            "is gated. Accept its terms on its page on the hub, and log in with `hf auth login` "
            "or set HF_TOKEN."
        )
    if library != "hf":
        return None
    if "trust_remote_code" in str(error):
        return "needs code of its own, which cct does not run. Load it in a `python:` source."
    if model_file(model, "adapter_config.json") and not model_file(model, "config.json"):
        return (
            "is an adapter, such as a LoRA, and not a whole model. Merge it into its base model "
            "with peft's `merge_and_unload()`, save that, and name its folder."
        )
    return None
