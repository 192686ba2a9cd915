"""One trial: features, suppressor, edit, target model, metrics. Every stage is stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import torch

from cct.checkpoint import Checkpoint
from cct.config import Config
from cct.context import Context
from cct.labels import Labels
from cct.metric_names import family
from cct.metrics.predictions import is_collapsed
from cct.metrics.resampling import Draws
from cct.metrics.scoring import Effort, all_scores, score_leakage
from cct.optimising import in_chunks
from cct.saving.storable import Storable, pack, unpack
from cct.scaling import as_vectors
from cct.store import Artifact, Key, Store
from cct.suppressors.base import Factorisation, NoEdit
from cct.task import StoredSplit, Task, read_labels, rows_for
from cct.transfer.gates import learn_gates
from cct.transfer.networks import Predictor, Rows, TargetModel
from cct.transfer.training import Examples, fit_target

WATCHED_ROWS = 512
PROBED_ROWS = 4000
RESAMPLES = 200
TARGET_FACTOR = "(target)"


@dataclass(frozen=True, kw_only=True)
class Outcome:
    suppress: tuple[str, ...]
    gates: dict[str, float] | None
    collapsed: bool
    scores: dict[str, Draws]
    stages: dict[str, str]
    """Where the store keeps the model's parts; see `stored_predictor`."""


def run_trial(
    task: Task, config: Config, replicate: int, store: Store, context: Context
) -> Outcome:
    """Train and score `config`. Reruns (`replicate` above 0) also score bootstrap resamples."""
    gates = None
    if config.suppress is None:
        gates = Stages(task, config, replicate, store, context).gate_probabilities()
        names = task.schema.names("suppress", "search")
        config = config.with_mask(tuple(name for name in names if gates.get(name, 1.0) > 0.5))
    stages = Stages(task, config, replicate, store, context)
    labels = stages.labels(task.validation)
    predicted = stages.predictor.predicted(stages.rows(task.validation))
    effort = Effort(
        resamples=RESAMPLES if replicate else 0,
        probed_rows=PROBED_ROWS,
        within_class="leakage_within_class" in map(family, task.judged_on),
    )
    return Outcome(
        suppress=config.suppress or (),
        gates=gates,
        collapsed=is_collapsed(predicted, labels.target, len(task.schema.classes)),
        scores=all_scores(predicted, stages.leakage(effort), labels, task.schema, effort.resamples),
        stages=stages.model_parts(),
    )


def stored_predictor(store: Store, parts: Mapping[str, str], config: Config) -> Predictor:
    """The model that a trial scored, from the stages that it left in the store."""
    stored = {stage: store.get(Key(stage, digest)) for stage, digest in parts.items()}
    suppressor = unpack(stored["suppressor"], Storable) if config.suppress else NoEdit()
    return Predictor(_edit(suppressor, config), unpack(stored["target"], TargetModel)).freeze()


def _edit(suppressor: Storable, config: Config) -> Storable:
    if isinstance(suppressor, Factorisation):
        return suppressor.select(config.suppress or (), str(config.prototype))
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

    def rows(self, split: StoredSplit) -> Rows:
        layers = self.store.get(split.features).tensors
        own_network = self.config.has_own_network
        return rows_for(
            layers, self.config.layer, own_network=own_network, device=self.context.device
        )

    def _examples(self, split: StoredSplit, edit: Storable, most: int | None = None) -> Examples:
        target = torch.from_numpy(self.labels(split).target).to(self.context.device)
        examples = Examples(self.rows(split), target)
        if most is not None:
            examples = examples[:: -(-len(examples) // most)]
        features = examples.rows.features
        if features is None:
            return examples
        if isinstance(edit, NoEdit):
            edited = as_vectors(features)
        else:
            edited = in_chunks(lambda chunk: edit(as_vectors(features[chunk])), len(features))
        return Examples(Rows(edited, examples.rows.view), examples.target)

    def _stage_context(self, stage: str) -> Context:
        return self.context.for_stage(stage, self.task.seed, self.replicate)

    def _fit_context(self, key: Key) -> Context:
        checkpoint = Checkpoint(
            self.store, Key("checkpoint", key.digest), self.task.checkpoint_seconds
        )
        return replace(self._stage_context(key.stage), checkpoint=checkpoint)

    def _key(self, stage: str, version: int, arguments: dict[str, object], *parents: Key) -> Key:
        seed = self._stage_context(stage).seed
        return Key.of(stage, version, {**arguments, "seed": seed}, parents)

    @cached_property
    def _fitted_concepts(self) -> tuple[str, ...]:
        if self.task.methods[str(self.config.method)].kind.gated:
            return self.task.schema.names("suppress", "search")
        return self.config.suppress or ()

    @cached_property
    def _suppressor_key(self) -> Key:
        task, config = self.task, self.config
        arguments: dict[str, object] = {
            "method": asdict(task.methods[str(config.method)]),
            "layer": config.layer,
            "zb": config.zb,
            "concepts": self._fitted_concepts,
            "keep": [*task.schema.names("keep"), task.protect_target],
            "reference": {concept.name: concept.reference for concept in task.schema.concepts},
        }
        split = task.representative
        return self._key("suppressor", 1, arguments, split.features, split.labels)

    def _fit_suppressor(self) -> Artifact:
        task, context = self.task, self._fit_context(self._suppressor_key)
        labels = self.labels(task.representative)
        codes = {name: torch.from_numpy(column) for name, column in labels.concepts.items()}
        keep = {name: codes[name] for name in task.schema.names("keep")}
        if task.protect_target:
            keep[TARGET_FACTOR] = torch.from_numpy(labels.target)
        features = self.store.get(task.representative.features).tensors[str(self.config.layer)]
        fitted = task.methods[str(self.config.method)].fit(
            self.config.zb,
            as_vectors(features.to(context.device)),
            {name: codes[name] for name in self._fitted_concepts},
            keep=keep,
            reference={concept.name: concept.reference for concept in task.schema.concepts},
            context=context,
        )
        return pack(fitted)

    @cached_property
    def suppressor(self) -> Storable:
        artifact = self.store.get_or_compute(self._suppressor_key, self._fit_suppressor)
        return unpack(artifact, Storable).to(self.context.device)

    @cached_property
    def edit(self) -> Storable:
        return _edit(self.suppressor, self.config) if self.config.suppress else NoEdit()

    def _edit_parents(self) -> list[Key]:
        return [] if self.config.method is None else [self._suppressor_key]

    def gate_probabilities(self) -> dict[str, float]:
        task, config = self.task, self.config
        gate_split = task.train if config.gate_loss == "train" else task.gate_validation
        assert gate_split is not None

        def compute() -> Artifact:
            assert isinstance(self.suppressor, Factorisation)
            probabilities = learn_gates(
                self.suppressor,
                task.schema.names("search"),
                self._examples(task.train, NoEdit()),
                self._examples(gate_split, NoEdit()),
                len(task.schema.classes),
                config,
                task.gates,
                self._fit_context(key),
            )
            return Artifact(notes=probabilities)

        arguments = {
            **config.to_json(),
            "gates": asdict(task.gates),
            "of": task.schema.names("search"),
        }
        parents = [task.train.features, task.train.labels, gate_split.features, gate_split.labels]
        key = self._key("gates", 1, arguments, *parents, *self._edit_parents())
        return self.store.get_or_compute(key, compute).notes

    @cached_property
    def _target_key(self) -> Key:
        train = self.task.train
        arguments = {**self.config.model().to_json(), "classes": len(self.task.schema.classes)}
        return self._key(
            "target", 1, arguments, train.features, train.labels, *self._edit_parents()
        )

    def _fit_target(self) -> Artifact:
        task = self.task
        train = self._examples(task.train, self.edit)
        watched = self._examples(task.validation, self.edit, WATCHED_ROWS)
        context = self._fit_context(self._target_key)
        return pack(fit_target(train, watched, len(task.schema.classes), self.config, context))

    @cached_property
    def predictor(self) -> Predictor:
        target = unpack(self.store.get_or_compute(self._target_key, self._fit_target), TargetModel)
        return Predictor(self.edit, target).to(self.context.device).freeze()

    def model_parts(self) -> dict[str, str]:
        return {key.stage: key.digest for key in (*self._edit_parents(), self._target_key)}

    def leakage(self, effort: Effort) -> dict[str, Draws]:
        split, config, predictor = self.task.validation, self.config, self.predictor

        def compute() -> Artifact:
            rows = self.rows(split)
            scores = score_leakage(
                lambda chosen: predictor.head_input(rows[chosen]),
                self.labels(split),
                self.task.schema,
                effort,
                self._stage_context("leakage"),
            )
            return Artifact({name: torch.from_numpy(draws) for name, draws in scores.items()})

        # Without a network of its own, what the head sees does not depend on the head.
        parents = [self._target_key] if config.has_own_network else self._edit_parents()
        seen: dict[str, object] = {
            "edit": [config.layer, config.suppress, config.prototype],
            "concepts": self.task.schema.names(),
            "effort": asdict(effort),
        }
        key = self._key(
            "leakage", 1, seen, split.features, split.labels, self.task.train.features, *parents
        )
        stored = self.store.get_or_compute(key, compute).tensors
        return {name: np.array(draws.numpy()) for name, draws in stored.items()}
