"""Deciding whether a spec continues a stored sweep, and recording library versions."""

import platform
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from cct.core.errors import InputError, listing
from cct.spec.loader import CONCEPT_FILES
from cct.spec.schema import SPLITS

RECORDED_LIBRARIES = (
    *("cct", "torch", "ray", "optuna", "numpy", "pandas", "pyarrow", "scikit-learn"),
    *("timm", "torchvision", "transformers"),
)
_EFFORT_KEYS = ("trials", "baseline_trials", "race", "time_budget", "trial_time_limit")
MAY_CHANGE = (
    *("name", "provenance", "resources", "store", "search.checkpoint_seconds"),
    *(f"search.{key}" for key in _EFFORT_KEYS),
    # Data paths may change on resuming, because the files' contents are compared instead.
    *(f"data.{key}" for key in ("path", "root", "labels", "download", *SPLITS)),
    "source.weights",
)
_CONCEPT_FILE = re.compile(rf"concepts\..+\.({'|'.join(CONCEPT_FILES)})")


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def differences(before: Any, now: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield each dotted key whose value differs between two specs, with both values."""
    if key in MAY_CHANGE or (isinstance(now, str) and _CONCEPT_FILE.fullmatch(key)):
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for name in {**before, **now}:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now:
        yield key, before, now


def with_newer_keys(stored: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """Return a stored spec, with the keys that later releases added filled in from `now`."""
    filled = now | stored
    for name, section in stored.items():
        newer = now.get(name)
        if isinstance(section, dict) and isinstance(newer, dict):
            if name in ("concepts", "constraints", "methods"):  # These have user-chosen keys.
                filled[name] = {entry: newer.get(entry, {}) | v for entry, v in section.items()}
            elif name not in ("shares", "rows", "split_values", "names"):
                filled[name] = with_newer_keys(section, newer)
    return filled


def check_same_sweep(before: dict[str, Any], now: dict[str, Any], folder: str) -> None:
    """Raise an error if two manifests differ in their spec or data. Newer spec keys are ignored."""
    changes = [
        f"{key} was {old!r:.80} and is now {new!r:.80}"
        for key, old, new in differences(with_newer_keys(before["spec"], now["spec"]), now["spec"])
    ]
    if not changes and list(before["spec"]["concepts"]) != list(now["spec"]["concepts"]):
        changes = ["the concepts are in another order"]
    changes = changes or [
        f"the content of {key} has changed"
        for key, _, _ in differences(before["hashes"], now["hashes"])
    ]
    if changes:
        raise InputError(
            f"{folder} holds a different sweep: {listing(changes, 6)}. Undo that, or choose "
            "another --out. Trials, resources, the store and time limits may change."
        )
