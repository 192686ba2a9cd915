"""All that a worker knows about a sweep. The test split's labels are not part of it."""

from dataclasses import dataclass

import torch

from cct.config import INPUT_LAYER
from cct.labels import Labels, Schema
from cct.store import Artifact, Key, Store
from cct.suppressors.methods import Method
from cct.transfer.gates import GateSettings
from cct.transfer.networks import Rows


@dataclass(frozen=True)
class StoredSplit:
    features: Key
    """One tensor for each layer."""
    labels: Key


@dataclass(frozen=True, kw_only=True)
class Task:
    schema: Schema
    train: StoredSplit
    representative: StoredSplit
    validation: StoredSplit
    gate_validation: StoredSplit | None
    """The part of validation that gates learn on, and that scoring never uses."""
    protect_target: bool
    """Whether the suppressor is given the representative split's task labels, to keep."""
    methods: dict[str, Method]
    gates: GateSettings
    judged_on: tuple[str, ...]
    """The metrics that objectives and constraints name."""
    seed: int
    checkpoint_seconds: float


def pack_labels(labels: Labels) -> Artifact:
    columns = {"target": labels.target, "units": labels.units}
    columns |= {f"concept/{name}": codes for name, codes in labels.concepts.items()}
    return Artifact({name: torch.tensor(codes) for name, codes in columns.items()})


def read_labels(store: Store, split: StoredSplit, schema: Schema) -> Labels:
    columns = {name: codes.numpy() for name, codes in store.get(split.labels).tensors.items()}
    concepts = {name: columns[f"concept/{name}"] for name in schema.names()}
    return Labels(columns["target"], concepts, columns["units"])


def rows_for(
    layers: dict[str, torch.Tensor], layer: str | None, *, own_network: bool, device: torch.device
) -> Rows:
    """What a predictor reads, out of a source's layers."""
    return Rows(
        None if layer is None else layers[layer].to(device),
        layers[INPUT_LAYER].to(device) if own_network else None,
    )
