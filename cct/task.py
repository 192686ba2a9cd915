"""All that a worker knows about a sweep. The test split's labels are not part of it."""

from dataclasses import dataclass
from typing import Any

import torch

from cct.config import INPUT_LAYER
from cct.labels import Labels, Role, Schema
from cct.metric_names import family
from cct.store import Artifact, Key, Store
from cct.suppressors.methods import Method
from cct.transfer.gates import GateSettings
from cct.transfer.networks import Rows
from cct.transfer.own_networks import NetworkSettings
from cct.transfer.thresholds import ThresholdGoal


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
    """The part of validation that gates and baselines learn on, and that scoring never uses."""
    protect_target: bool
    """Whether the suppressor is given the representative split's task labels, to keep."""
    methods: dict[str, Method]
    gates: GateSettings
    network: NetworkSettings = NetworkSettings()  # noqa: RUF009 - it is frozen
    categories: tuple[tuple[int, int], ...] = ()
    """The one-hot blocks of a table's layer `input`."""
    screened_out: tuple[str, ...] = ()
    """Only the linear eraser suppresses these, and trials do not probe for them."""
    threshold_goal: ThresholdGoal | None = None
    judged_on: tuple[str, ...]
    """The metrics that objectives and constraints name."""
    also_scored: tuple[str, ...] = ()
    """Costly kinds of metric that trials score although nothing is judged on them."""
    seed: int
    checkpoint_seconds: float

    def in_play(self, *roles: Role) -> tuple[str, ...]:
        return tuple(name for name in self.schema.names(*roles) if name not in self.screened_out)

    def asks_for(self, *families: str) -> bool:
        return any(family(metric) in families for metric in (*self.judged_on, *self.also_scored))


def pack_labels(labels: Labels) -> Artifact:
    columns: dict[str, Any] = {"target": labels.target, "units": labels.units}
    columns |= {f"concept/{name}": codes for name, codes in labels.concepts.items()}
    columns |= {f"measured/{name}": numbers for name, numbers in labels.measurements.items()}
    return Artifact({name: torch.tensor(codes) for name, codes in columns.items()})


def read_labels(store: Store, split: StoredSplit, schema: Schema) -> Labels:
    columns = {name: codes.numpy() for name, codes in store.get(split.labels).tensors.items()}
    concepts = {name: columns[f"concept/{name}"] for name in schema.names()}
    measurements = {c.name: columns[f"measured/{c.name}"] for c in schema.concepts if c.continuous}
    return Labels(columns["target"], concepts, columns["units"], measurements)


def rows_for(
    layers: dict[str, torch.Tensor], layer: str | None, *, own_network: bool, device: torch.device
) -> Rows:
    """What a predictor reads, out of a source's layers."""
    return Rows(
        None if layer is None else layers[layer].to(device),
        layers[INPUT_LAYER].to(device) if own_network else None,
    )
