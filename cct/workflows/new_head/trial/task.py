"""What a worker needs to know about a sweep. The test split's labels are not part of it."""

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cct.core.labels import Labels, Role, Schema
from cct.core.parameters import INPUT_LAYER
from cct.heads.adjustment import MARGIN
from cct.heads.gates import GateSettings
from cct.heads.given import GivenScores
from cct.heads.input_networks import NetworkSettings
from cct.heads.thresholds import ThresholdGoal
from cct.methods.method import Method
from cct.metrics import concepts_behind, family, metric_of, sign
from cct.metrics.fairness import GapMetric, MaximalCorrelation
from cct.spec.schema import Bound, Spec
from cct.storage.store import Artifact, Key, Store
from cct.targets import target_of
from cct.targets.kinds import Target


@dataclass(frozen=True)
class StoredSplit:
    features: Key
    """The key of the features, which hold one tensor for each layer."""
    labels: Key


@dataclass(frozen=True, kw_only=True)
class Splits:
    """The stored splits that a trial may read."""

    train: StoredSplit
    representative: StoredSplit
    validation: StoredSplit
    gate_validation: StoredSplit | None
    """The part of validation that is never scored.

    It trains baselines, and the gates that learn which concepts to suppress.
    """
    samples: dict[str, StoredSplit] = field(default_factory=dict)
    """Samples of the large splits, by name, which replace them during tuning to save time."""
    is_one_pool: bool = False
    """Whether all splits but test were drawn at random from one set of rows."""
    cross_fits: bool = False
    """Whether heads that will learn from validation are scored on it fold by fold."""

    @property
    def held_out(self) -> list[StoredSplit]:
        """The held-out splits: those that are neither the training split nor scored."""
        return [self.representative, *filter(None, [self.gate_validation])]


@dataclass(frozen=True, kw_only=True)
class EditSettings:
    """The settings with which edits are fitted."""

    methods: dict[str, Method]
    gates: GateSettings
    protects_target: bool
    """Whether methods are given the target labels, so that edits can preserve the target."""
    categories: tuple[tuple[int, int], ...] = ()
    """The blocks of columns that one-hot encode a category in a table's encoded input."""
    screened_out: tuple[str, ...] = ()
    """The concepts that screening kept out of the search. Only LEACE suppresses them."""

    def method(self, name: str) -> Method:
        return self.methods.get(name) or Method(name)


@dataclass(frozen=True, kw_only=True)
class HeadSettings:
    """The settings with which heads are trained, apart from those that are searched."""

    network: NetworkSettings = field(default_factory=NetworkSettings)
    threshold_goal: ThresholdGoal | None = None
    is_table: bool = False
    ranks_categories: bool = True
    """Whether trees may rank categories. They do not in a sweep that release 0.2 began."""
    given_scores: GivenScores = ()


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """The metrics that trials are scored on."""

    objectives: tuple[str, ...]
    constraints: dict[str, Bound] = field(default_factory=dict)
    leakage_aims: tuple[str, ...] = ()
    """The metrics that are bounded by a concept's `max_leakage`, and by no constraint."""
    also_scored: tuple[str, ...] = ()
    """Costly metrics that the spec asks trials to score, besides those that decide the winner."""
    races: bool = False
    aimed_errors: float = MARGIN
    """`adjust` aims this many standard errors inside each fairness bound."""
    is_brief: bool = False
    """Whether probes run only where the winner depends on them. A report needs them all."""

    @classmethod
    def of(cls, spec: Spec) -> "Scoring":
        return cls(
            objectives=tuple(spec.objectives or ()),
            constraints=spec.constraints,
            leakage_aims=tuple(name for name in spec.bounded if name not in spec.constraints),
            also_scored=tuple(spec.metrics),
            races=bool(spec.search.race),
        )

    @property
    def judged_on(self) -> tuple[str, ...]:
        """The metrics that decide the winner."""
        return tuple(dict.fromkeys([*self.objectives, *self.constraints, *self.leakage_aims]))

    @property
    def needs_errors(self) -> bool:
        """Whether every trial needs standard errors, as constraints and adaptive stopping do."""
        return bool(self.constraints or self.leakage_aims or self.races)

    def asks_for(self, *families: str) -> bool:
        return any(family(metric) in families for metric in (*self.judged_on, *self.also_scored))

    def gap_limits(self, schema: Schema) -> dict[str, dict[str, float]]:
        """Map each concept to its fairness gaps and their limits. A gap to minimise has limit 0."""
        gaps: dict[str, dict[str, float]] = {}
        bounds = {name: float(sign(name) > 0) for name in self.objectives}
        for name, bound in self.constraints.items():
            if (wanted := metric_of(name).wanted(bound)) is not None:
                bounds[name] = wanted
        for name, wanted in bounds.items():
            if not isinstance(metric_of(name), GapMetric | MaximalCorrelation):
                continue
            # A limit on maximal correlation (`hgr`) becomes a limit on the demographic parity gap.
            # The two are equal for two equal groups at a positive rate of one half.
            # Halving the limit leaves room for other rates.
            gap, most = ("dp_gap", wanted / 2) if family(name) == "hgr" else (family(name), wanted)
            tighter = max if sign(name) > 0 else min
            for concept in concepts_behind(name, schema):
                limits = gaps.setdefault(concept, {})
                limits[gap] = tighter(most, limits.get(gap, most))
        return gaps


@dataclass(frozen=True, kw_only=True)
class Task:
    schema: Schema
    splits: Splits
    edits: EditSettings
    heads: HeadSettings
    scoring: Scoring
    seed: int
    checkpoint_seconds: float

    def on_sample(self) -> "Task":
        samples: dict[str, Any] = self.splits.samples
        return replace(self, splits=replace(self.splits, **samples))

    def in_play(self, *roles: Role) -> tuple[str, ...]:
        """List the concepts that have one of these roles and were not screened out."""
        names = self.schema.names(*roles)
        return tuple(name for name in names if name not in self.edits.screened_out)

    def categories_at(self, layer: str | None) -> tuple[tuple[int, int], ...]:
        return self.edits.categories if layer == INPUT_LAYER else ()

    def ranked_at(self, layer: str | None) -> tuple[tuple[int, int], ...]:
        return self.categories_at(layer) if self.heads.ranks_categories else ()

    @property
    def balanced_concepts(self) -> tuple[str, ...]:
        return self.in_play("suppress", "search") or self.edits.screened_out

    @property
    def target(self) -> Target:
        return target_of(self.schema)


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
