"""What makes a sweep the same sweep, and where its inputs came from."""

import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from cct.errors import InputError, listing
from cct.spec.schema import SPLITS, Spec

LIBRARIES = (
    "cct",
    "torch",
    "ray",
    "optuna",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "timm",
    "torchvision",
    "transformers",
)
MAY_CHANGE = (
    "name",
    "provenance",
    "resources",
    "store",
    *(
        f"search.{key}"
        for key in (
            "trials",
            "baseline_trials",
            "time_budget",
            "trial_time_limit",
            "checkpoint_seconds",
        )
    ),
    # Files may move: their content is compared instead.
    *(f"data.{key}" for key in ("path", "root", "labels", "download", *SPLITS)),
    "source.weights",
)


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


def _differences(before: Any, now: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if key in MAY_CHANGE:
        return
    if isinstance(before, dict) and isinstance(now, dict):
        for name in {**before, **now}:
            yield from _differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif before != now:
        yield key, before, now


def check_same_sweep(before: dict[str, Any], now: dict[str, Any], folder: str) -> None:
    # Keys that were added to cct since the sweep began get their defaults.
    spec_before = Spec.model_validate(before["spec"]).model_dump(mode="json")
    changes = [
        f"{key} was {old!r:.80} and is now {new!r:.80}"
        for key, old, new in _differences(spec_before, now["spec"])
    ]
    if not changes and list(before["spec"]["concepts"]) != list(now["spec"]["concepts"]):
        changes = ["the concepts are in another order"]
    changes = changes or [
        f"the content of {key} has changed"
        for key, _, _ in _differences(before["hashes"], now["hashes"])
    ]
    if changes:
        raise InputError(
            f"{folder} holds a different sweep: {listing(changes, 6)}. Undo that, or choose "
            "another --out. Trials, resources, the store and time limits may change."
        )
