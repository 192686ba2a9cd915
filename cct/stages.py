"""The stages of one configuration: suppressor, gates, target model and probes, each stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np
import torch

from cct.checkpoint import Checkpoint
from cct.config import INPUT_LAYER, LINEAR_ERASER, Calibration, Config
from cct.context import Context
from cct.labels import MISSING, Codes, Labels
from cct.metrics.resampling import Draws
from cct.metrics.scoring import Effort, score_leakage
from cct.optimising import in_chunks
from cct.saving.storable import Storable, pack, unpack
from cct.scaling import as_vectors, spaced_sample
from cct.store import Artifact, Key, Store
from cct.suppressors.base import ChainedEdit, Factorisation, NoEdit
from cct.suppressors.hints import Hints
from cct.suppressors.methods import Method
from cct.task import StoredSplit, Task, read_labels, rows_for
from cct.transfer.balancing import group_weights
from cct.transfer.gates import GateOutcome, learn_gates
from cct.transfer.networks import Predictor, Rows, TargetModel
from cct.transfer.thresholds import GroupThresholds
from cct.transfer.training import Blueprint, Examples, fit_target

WATCHED_ROWS = 512
STANDARDISED_ROWS = 4000
TARGET_FACTOR = "(target)"


def stored_predictor(store: Store, parts: Mapping[str, str], config: Config) -> Predictor:
    """The model that a trial scored, from the stages that it left in the store."""
    stored = {stage: store.get(Key(stage, digest)) for stage, digest in parts.items()}
    suppressor = unpack(stored["suppressor"], Storable) if config.suppress else NoEdit()
    edit = _edit(suppressor, config)
    if "erasure" in stored:
        edit = ChainedEdit(edit, unpack(stored["erasure"], Storable))
    thresholds = unpack(stored["thresholds"], GroupThresholds) if "thresholds" in stored else None
    target = unpack(stored["target"], TargetModel)
    return Predictor(edit, target, thresholds).freeze()


def _edit(suppressor: Storable, config: Config) -> Storable:
    if isinstance(suppressor, Factorisation):
        own = [name for name in config.suppress or () if name in suppressor.concepts]
        return suppressor.select(own, str(config.prototype))
    return suppressor


@dataclass(frozen=True)
class Stages:
    """The stages of one configuration, each computed only if the store lacks it."""

    task: Task
    config: Config
    replicate: int
    store: Store
    context: Context

    def labels(self, split: StoredSplit) -> Labels:
        return read_labels(self.store, split, self.task.schema)

    def rows(self, features: Key) -> Rows:
        layers, own_network = self.store.get(features).tensors, self.config.has_own_network
        return rows_for(
            layers, self.config.layer, own_network=own_network, device=self.context.device
        )

    def _examples(self, split: StoredSplit, edit: Storable, most: int | None = None) -> Examples:
        labels, device = self.labels(split), self.context.device
        unlearned = [torch.from_numpy(labels.concepts[name]) for name in self.config.unlearn]
        examples = Examples(
            self.rows(split.features),
            torch.from_numpy(labels.target).to(device),
            torch.stack(unlearned, dim=1).to(device) if unlearned else None,
        )
        if most is not None:
            examples = examples[:: -(-len(examples) // most)]
        features, view = examples.rows.features, examples.rows.view
        if features is None:
            return examples
        if isinstance(edit, NoEdit):
            edited = as_vectors(features)
        else:
            edited = in_chunks(lambda chunk: edit(as_vectors(features[chunk])), len(features))
        frozen = self._blueprint.trained
        return replace(
            examples,
            rows=Rows(edited, view) if frozen is None else Rows(edited, None, frozen(view)),
        )

    def seeded(self, stage: str) -> Context:
        return self.context.for_stage(stage, self.task.seed, self.replicate)

    def _fit_context(self, key: Key) -> Context:
        checkpoint = Checkpoint(
            self.store, Key("checkpoint", key.digest), self.task.checkpoint_seconds
        )
        return replace(self.seeded(key.stage), checkpoint=checkpoint)

    def _key(self, stage: str, version: int, arguments: dict[str, object], *parents: Key) -> Key:
        seed = self.seeded(stage).seed
        return Key.of(stage, version, {**arguments, "seed": seed}, parents)

    @property
    def _method(self) -> Method:
        name = str(self.config.method)
        return self.task.methods.get(name) or Method(name)

    @property
    def _erased_afterwards(self) -> list[str]:
        if self.config.method == LINEAR_ERASER:
            return []
        return [name for name in self.config.suppress or () if name in self.task.screened_out]

    @cached_property
    def _fitted_concepts(self) -> tuple[str, ...]:
        if self._method.kind.gated:
            return self.task.in_play("suppress", "search")
        return tuple(n for n in self.config.suppress or () if n not in self._erased_afterwards)

    @cached_property
    def _suppressor_key(self) -> Key:
        task, config = self.task, self.config
        arguments: dict[str, object] = {
            "method": asdict(self._method),
            "layer": config.layer,
            "zb": config.zb,
            "tolerance": config.tolerance,
            "concepts": self._fitted_concepts,
            "keep": [*task.schema.names("keep"), task.protect_target],
            "reference": {concept.name: concept.reference for concept in task.schema.concepts},
        }
        split = task.representative
        seed = self.seeded("suppressor").seed if self._method.kind.seeded else None
        return Key.of("suppressor", 3, {**arguments, "seed": seed}, [split.features, split.labels])

    def _fit_suppressor(self) -> Artifact:
        task, context = self.task, self._fit_context(self._suppressor_key)
        labels = self.labels(task.representative)
        codes = {name: torch.from_numpy(column) for name, column in labels.concepts.items()}
        keep = {name: codes[name] for name in task.schema.names("keep")}
        if task.protect_target:
            keep[TARGET_FACTOR] = torch.from_numpy(labels.target)
        features = self.store.get(task.representative.features).tensors[str(self.config.layer)]
        is_input = self.config.layer == INPUT_LAYER
        fitted = self._method.fit(
            self.config.zb,
            as_vectors(features.to(context.device)),
            {name: codes[name] for name in self._fitted_concepts},
            keep=keep,
            reference={concept.name: concept.reference for concept in task.schema.concepts},
            context=context,
            tolerance=self.config.tolerance,
            hints=Hints(
                image_shape=cast(tuple[int, int, int], tuple(features.shape[1:]))
                if is_input and features.ndim == 4
                else None,
                categories=task.categories if is_input else (),
                measurements={n: torch.from_numpy(m) for n, m in labels.measurements.items()},
            ),
        )
        return pack(fitted)

    @cached_property
    def suppressor(self) -> Storable:
        artifact = self.store.get_or_compute(self._suppressor_key, self._fit_suppressor)
        return unpack(artifact, Storable).to(self.context.device)

    def _fit_erasure(self, first: Storable) -> Artifact:
        split = self.task.representative
        features, labels = self._examples(split, first).rows.features, self.labels(split)
        assert features is not None
        codes = {name: torch.from_numpy(labels.concepts[name]) for name in self._erased_afterwards}
        eraser, context = Method(LINEAR_ERASER), self.seeded("erasure")
        return pack(eraser.fit(None, features, codes, keep={}, reference={}, context=context))

    @cached_property
    def edit(self) -> Storable:
        if not self.config.suppress:
            return NoEdit()
        first = _edit(self.suppressor, self.config)
        if not self._erased_afterwards:
            return first
        stored = self.store.get_or_compute(
            self._edit_parents()[1], partial(self._fit_erasure, first)
        )
        return ChainedEdit(first, unpack(stored, Storable)).to(self.context.device)

    def _edit_parents(self) -> list[Key]:
        keys = [] if self.config.method is None else [self._suppressor_key]
        if erased := self._erased_afterwards:
            arguments = {"of": erased, "after": [self.config.suppress, self.config.prototype]}
            keys.append(Key.of("erasure", 1, arguments, keys))
        return keys

    def calibration(self) -> Calibration:
        return Calibration(getattr(self.suppressor, "zb"), getattr(self.suppressor, "calibration"))  # noqa: B009

    @cached_property
    def _alone(self) -> "Stages":
        return replace(self, config=self.config.without_source())

    @cached_property
    def _blueprint(self) -> Blueprint:
        task, trained = self.task, None
        inputs = self.store.get(task.train.features).tensors[INPUT_LAYER]
        if self.config.transfer == "concat" and task.network.trained_first:
            trained = self._alone.predictor.target.own
            assert trained is not None
            trained.standardiser.fit(
                trained(spaced_sample(inputs, STANDARDISED_ROWS).to(self.context.device))
            )
        return Blueprint(
            self.config,
            len(task.schema.classes),
            task.network,
            list(inputs.shape[1:]),
            trained,
            len(inputs),
        )

    def _target_arguments(self, config: Config) -> dict[str, object]:
        network = None if config.transfer == "source" else asdict(self.task.network)
        if network is not None and config.transfer != "concat":
            del network["trained_first"]
        return {**config.to_json(), "classes": len(self.task.schema.classes), "network": network}

    def gates(self) -> GateOutcome:
        task, config = self.task, self.config
        gate_split = task.train if config.gate_loss == "train" else task.gate_validation
        assert gate_split is not None

        def compute() -> Artifact:
            assert isinstance(self.suppressor, Factorisation)
            outcome = learn_gates(
                self.suppressor,
                task.in_play("search"),
                self._examples(task.train, NoEdit()),
                self._examples(gate_split, NoEdit()),
                self._blueprint,
                task.gates,
                self._fit_context(key),
            )
            return Artifact(notes=asdict(outcome))

        arguments = {
            **self._target_arguments(config),
            "gates": asdict(task.gates),
            "of": task.in_play("search"),
        }
        parents = [task.train.features, task.train.labels, gate_split.features, gate_split.labels]
        key = self._key("gates", 1, arguments, *parents, *self._edit_parents())
        return GateOutcome(**self.store.get_or_compute(key, compute).notes)

    @property
    def _held_out(self) -> list[StoredSplit]:
        """Rows that neither the usual head learns from nor any score is taken on."""
        task = self.task
        return [task.representative, *filter(None, [task.gate_validation])]

    def _with_targets(self, splits: list[StoredSplit]) -> tuple[Examples, Labels]:
        labels, parts = [], []
        for split in splits:
            known = np.flatnonzero((own := self.labels(split)).target != MISSING)
            labels.append(own.take(known))
            whole = self._examples(split, self.edit)
            parts.append(whole if len(known) == len(own) else whole[torch.from_numpy(known)])
        if len(parts) > 1:
            rows = Rows.joined([part.rows for part in parts])
            parts = [Examples(rows, torch.cat([part.target for part in parts]))]
        return parts[0], Labels.joined(labels)

    @property
    def _balanced(self) -> tuple[str, ...]:
        return self.task.in_play("suppress", "search") or self.task.screened_out

    @property
    def _teaching(self) -> list[StoredSplit]:
        return self._held_out if self.config.remedy == "retrained_head" else [self.task.train]

    @cached_property
    def _target_key(self) -> Key:
        config = self.config.model()
        if config.remedy == "group_thresholds":
            return replace(self, config=replace(config, remedy=None))._target_key
        if config.transfer == "network" and not config.suppress and not config.remedy:
            return self._alone._target_key
        arguments = self._target_arguments(config)
        if config.remedy:
            arguments["groups"] = self._balanced
        splits = dict.fromkeys([self.task.train, *self._teaching])
        parents = [key for split in splits for key in (split.features, split.labels)]
        return self._key("target", 1, arguments, *parents, *self._edit_parents())

    def _fit_target(self) -> Artifact:
        train, labels = self._with_targets(self._teaching)
        if self.config.remedy in ("group_balanced", "retrained_head"):
            concepts = [labels.concepts[n] for n in self._balanced]
            train = replace(train, weights=torch.from_numpy(group_weights(labels.target, concepts)))
        watched = self._examples(self.task.validation, self.edit, WATCHED_ROWS)
        return pack(
            fit_target(train, watched, self._blueprint, self._fit_context(self._target_key))
        )

    @cached_property
    def _thresholds_keys(self) -> list[Key]:
        goal = self.task.threshold_goal
        if goal is None or self.config.remedy != "group_thresholds":
            return []
        arguments = {**asdict(goal), "positive": self.task.schema.positive}
        parents = [key for split in self._held_out for key in (split.features, split.labels)]
        return [Key.of("thresholds", 1, arguments, [self._target_key, *parents])]

    def _fit_thresholds(self, predictor: Predictor) -> Artifact:
        goal, schema = self.task.threshold_goal, self.task.schema
        assert goal is not None
        assert schema.positive is not None
        labels = Labels.joined([self.labels(split) for split in self._held_out])
        logits = torch.cat([predictor.logits(self.rows(s.features)).cpu() for s in self._held_out])
        known, values = labels.target != MISSING, schema.concept(goal.concept).values
        thresholds = GroupThresholds(goal.concept, len(values), schema.positive)
        thresholds.fit(
            logits[known], labels.target[known], labels.concepts[goal.concept][known], goal
        )
        return pack(thresholds)

    @cached_property
    def predictor(self) -> Predictor:
        target = unpack(self.store.get_or_compute(self._target_key, self._fit_target), TargetModel)
        predictor = Predictor(self.edit, target).to(self.context.device).freeze()
        for key in self._thresholds_keys:
            stored = self.store.get_or_compute(key, partial(self._fit_thresholds, predictor))
            predictor = Predictor(self.edit, target, unpack(stored, GroupThresholds))
        return predictor.to(self.context.device).freeze()

    def predicted(self, features: Key, labels: Labels) -> Codes:
        return self.predictor.predicted(self.rows(features), labels.concepts)

    def model_parts(self) -> dict[str, str]:
        keys = (*self._edit_parents(), self._target_key, *self._thresholds_keys)
        return {key.stage: key.digest for key in keys}

    def probed(
        self,
        features: Key,
        labels: Labels,
        labels_key: Key,
        effort: Effort,
        context: Context,
        concepts: tuple[str, ...] | None = None,
    ) -> dict[str, Draws]:
        """The metrics that train a probe on what the head sees of these rows."""
        config, predictor = self.config, self.predictor
        schema = self.task.schema if concepts is None else self.task.schema.only(concepts)
        if not schema.concepts:
            return {}

        def compute() -> Artifact:
            rows = self.rows(features)
            scores = score_leakage(
                lambda chosen: predictor.head_input(rows[chosen]),
                labels,
                schema,
                effort,
                context,
            )
            return Artifact({name: torch.from_numpy(draws) for name, draws in scores.items()})

        # Without a network of its own, what the head sees does not depend on the head.
        parents = [self._target_key] if config.has_own_network else self._edit_parents()
        seen: dict[str, object] = {
            "edit": [config.layer, config.suppress, config.prototype],
            "concepts": schema.names(),
            "effort": asdict(effort),
            "seed": context.seed,
        }
        key = Key.of("leakage", 2, seen, [features, labels_key, *parents])
        stored = self.store.get_or_compute(key, compute).tensors
        return {name: np.array(draws.numpy()) for name, draws in stored.items()}
