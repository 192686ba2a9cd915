"""Reading what earlier releases stored. All knowledge of old formats belongs here.

Three rules keep old sweeps and models working:

- A new spec key or method option needs an entry in `ADDED_KEYS`, unless its default gives the
  behaviour from before it existed.
- A new constructor argument of a stored module has a default that gives the old behaviour.
- A changed default needs nothing, because a sweep goes on with the values in its manifest.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from cct.storage.atomic import safe_name

if TYPE_CHECKING:
    from cct.data.dataset import Dataset

ADDED_KEYS: dict[str, Any] = {
    "data.class_names": False,
    "data.rules": 1,
    "source.enlarge": True,
    "methods.cvae.adapt": False,
    "space.head": ["mlp"],
    "space.weighting": ["none"],
    "space.head_rows": ["train"],
    "space.edit_rows": ["representative"],
}
"""For each dotted spec key, the value to use when resuming a sweep that is older than the key."""


_ADDED_ARGUMENTS = {
    "hf_text": ("trims_padding", "sentence"),
    "image_view": ("pixel_range",),
    "text_view": ("unspaced",),
}
"""The constructor arguments that each kind of stored module gained after the first release."""
_ADDED_TENSORS = ("backbone.sentence.",)

_FIRST_FIGURES = (
    *("mi_by_edit", "mi_by_layer", "suppression_rates", "by_zb", "by_setting"),
    *("winner", "null-samples"),
)


def upgraded_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    manifest = copy.deepcopy(stored)
    spec = manifest["spec"]
    if "started_with" not in manifest:
        # The first release did not record which keys the user set. Assume the task-defining ones.
        given: dict[str, Any] = {"source": {"training": True}}
        given |= dict.fromkeys(("concepts", "discover", "constraints", "metrics"), True)
        given["data"] = dict.fromkeys(spec["data"], True)
        if "class_names" not in spec["data"] and spec["data"].get("split") is None:
            spec["data"]["split"] = False  # The first release never looked for a split column.
            given["data"].pop("split", None)
        versions = spec.get("provenance", {}).get("versions", {})
        manifest["started_with"] = {"given": given, "versions": versions}
    for key, value in ADDED_KEYS.items():
        if manifest.get("in_place") and key.startswith(("space.", "source.enlarge")):
            continue  # Sweeps that edit weights have another search space and never resize.
        *sections, last = key.split(".")
        section = spec
        for name in sections:
            section = section.get(name) or {}
        if section:
            section.setdefault(last, value)
    return manifest


def _as_started(
    description: dict[str, Any], versions: Mapping[str, str], added: Mapping[str, tuple[str, ...]]
) -> dict[str, Any]:
    left_out = added.get(description["kind"], ())
    arguments = {name: v for name, v in description["arguments"].items() if name not in left_out}
    if "transformers_version" in arguments.get("config", ()) and "transformers" in versions:
        version = {"transformers_version": versions["transformers"]}
        arguments["config"] = arguments["config"] | version
    parts = {n: _as_started(part, versions, added) for n, part in description["parts"].items()}
    return {**description, "arguments": arguments, "parts": parts}


def sources_as_started(
    description: dict[str, Any], tensors: dict[str, Any], versions: Mapping[str, str]
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """Yield a pretrained model's description and tensors in today's format, then the oldest."""
    yield _as_started(description, versions, {}), tensors
    older = {name: each for name, each in tensors.items() if not name.startswith(_ADDED_TENSORS)}
    yield _as_started(description, versions, _ADDED_ARGUMENTS), older


def second_release_tokens(loader: str) -> int:
    """Return the token limit at which release 0.2 truncated texts when it edited weights."""
    return 128 if loader == "AutoModelForSequenceClassification" else 64


def upgraded_model(description: dict[str, Any]) -> dict[str, Any]:
    """Remove release 0.2's default token limit from a stored model, but keep a user's limit."""
    arguments = description["arguments"]
    is_second_release = description["kind"] == "hf_network" and "settings" not in arguments
    if is_second_release and arguments["max_tokens"] == second_release_tokens(arguments["loader"]):
        arguments = arguments | {"max_tokens": None}
    parts = {name: upgraded_model(part) for name, part in description["parts"].items()}
    return {**description, "arguments": arguments, "parts": parts}


def hashed_as_started(dataset: "Dataset", digests: Mapping[str, str | None]) -> "Dataset":
    """Rehash a data set's rows as an earlier release did, if that gives the stored `digests`.

    The first two releases hashed a table's dates in the unit that their version of pandas chose.
    """
    dates = [name for name, kind in dataset.codebook.input_columns.items() if kind == "date"]
    if not dates or dataset.digests() == digests:
        return dataset
    for unit in ("ns", "s"):
        types, splits = dict.fromkeys(dates, f"datetime64[{unit}]"), {}
        for name, split in dataset.splits.items():
            rows = pd.DataFrame(split.inputs).astype(types)
            hashes = pd.util.hash_pandas_object(rows, index=False).to_numpy()
            splits[name] = replace(split, row_hashes=hashes)
        earlier = replace(dataset, splits=splits)
        if earlier.digests() == digests:
            return earlier
    return dataset


def first_release_outputs(concepts: Iterable[str], discovered: int) -> list[str]:
    """List the output files that the first release may have written. It kept no list itself."""
    edits = [safe_name(f"suppressing {name}".replace(" ", "_")) for name in concepts]
    return [
        *(f"model/model.{ending}" for ending in ("json", "safetensors")),
        *(f"figures/{name}.png" for name in (*_FIRST_FIGURES, *edits)),
        *(f"figures/{name}.csv" for name in _FIRST_FIGURES if name != "winner"),
        *(f"discovered/{number}.png" for number in range(1, discovered + 1)),
        *(["discovered/labels.parquet", "discovered/concepts.json"] if discovered else []),
    ]


def is_first_release_predictions(schema: Any, input_column: str | None) -> bool:
    """Whether a Parquet schema is that of the first release's `cct apply`, which set no marker."""
    scores = [field for field in schema if field.name.startswith("probability/")]
    return (
        not schema.metadata
        and schema.names[: 1 + len(scores)] == ["prediction", *(field.name for field in scores)]
        and len(scores) > 1
        and all(str(field.type) == "float" for field in scores)
        and set(schema.names[1 + len(scores) :]) <= {input_column, "features"}
    )
