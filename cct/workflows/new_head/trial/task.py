"""What a worker needs to know about a sweep. The test split's labels are not part of it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cct.core.labels import Labels, Role, Schema
from cct.heads.gates import GateSettings
from cct.heads.input_networks import NetworkSettings
from cct.heads.thresholds import ThresholdGoal
from cct.methods.method import Method
from cct.metrics import family
from cct.spec.schema import Bound
from cct.storage.store import Artifact, Key, Store
from cct.targets import target_of
from cct.targets.kinds import Target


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
    samples: dict[str, StoredSplit] = field(default_factory=dict)
    """For `train` and `representative`, where they are large: the rows that a race tunes on."""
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
    gaps: dict[str, dict[str, float]] = field(default_factory=dict)
    """For `adjust`: the widest that each concept's gaps may be."""
    is_table: bool = False
    cross_fits: bool = False
    """Whether heads that will learn from validation are scored on it fold by fold."""
    needs_errors: bool = False
    """Whether every trial needs standard errors, as bounds and a race do."""
    constraints: dict[str, Bound] = field(default_factory=dict)
    is_one_pool: bool = False
    """Whether train, representative and validation were all drawn from one set of rows."""
    judged_on: tuple[str, ...]
    """The metrics that objectives and constraints name."""
    also_scored: tuple[str, ...] = ()
    """Costly metrics that the spec asks trials to score, besides those that decide the winner."""
    is_brief: bool = False
    """Whether probes run only where the winner depends on them. A report needs them all."""
    seed: int
    checkpoint_seconds: float

    def on_sample(self, is_wanted: bool) -> "Task":
        samples: dict[str, Any] = self.samples
        return replace(self, **samples) if is_wanted else self

    def in_play(self, *roles: Role) -> tuple[str, ...]:
        return tuple(name for name in self.schema.names(*roles) if name not in self.screened_out)

    @property
    def held_out(self) -> list[StoredSplit]:
        """The splits that are neither trained on by the plain head nor scored."""
        return [self.representative, *filter(None, [self.gate_validation])]

    @property
    def balanced_concepts(self) -> tuple[str, ...]:
        return self.in_play("suppress", "search") or self.screened_out

    @property
    def target(self) -> Target:
        return target_of(self.schema)

    def method(self, name: str) -> Method:
        return self.methods.get(name) or Method(name)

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
    measured = (name for name in columns if name.startswith("measured/"))
    measurements = {name.removeprefix("measured/"): columns[name] for name in sorted(measured)}
    return Labels(columns["target"], concepts, columns["units"], measurements)
