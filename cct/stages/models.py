"""The target model on top of the edit, and the predictor that the two make."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property, partial

import numpy as np
import torch

from cct.config import INPUT_LAYER, Config
from cct.labels import MISSING, Codes, Labels
from cct.saving.storable import Storable, pack, unpack
from cct.scaling import spaced_sample
from cct.stages.edits import EditStages, edited, stored_edit
from cct.store import Artifact, Key, Store
from cct.task import StoredSplit
from cct.transfer.balancing import group_weights
from cct.transfer.networks import Predictor, Rows, TargetModel
from cct.transfer.thresholds import GroupThresholds
from cct.transfer.training import Blueprint, Examples, fit_target

WATCHED_ROWS = 512
STANDARDISED_ROWS = 4000


def stored_predictor(store: Store, parts: Mapping[str, str], config: Config) -> Predictor:
    """The model that a trial scored, from the stages that it left in the store."""
    stored = {stage: store.get(Key(stage, digest)) for stage, digest in parts.items()}
    thresholds = unpack(stored["thresholds"], GroupThresholds) if "thresholds" in stored else None
    target = unpack(stored["target"], TargetModel)
    return Predictor(stored_edit(stored, config), target, thresholds).freeze()


class Stages(EditStages):
    def examples(self, split: StoredSplit, edit: Storable, most: int | None = None) -> Examples:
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
        features, frozen = edited(features, edit), self.blueprint.trained
        return replace(
            examples,
            rows=Rows(features, view) if frozen is None else Rows(features, None, frozen(view)),
        )

    @cached_property
    def _alone(self) -> "Stages":
        return replace(self, config=self.config.without_source())

    @cached_property
    def blueprint(self) -> Blueprint:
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

    def target_arguments(self, config: Config) -> dict[str, object]:
        network = None if config.transfer == "source" else asdict(self.task.network)
        if network is not None and config.transfer != "concat":
            del network["trained_first"]
        return {**config.to_json(), "classes": len(self.task.schema.classes), "network": network}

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
            whole = self.examples(split, self.edit)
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
    def target_key(self) -> Key:
        config = self.config.model()
        if config.remedy == "group_thresholds":
            return replace(self, config=replace(config, remedy=None)).target_key
        if config.transfer == "network" and not config.suppress and not config.remedy:
            return self._alone.target_key
        arguments = self.target_arguments(config)
        if config.remedy:
            arguments["groups"] = self._balanced
        splits = dict.fromkeys([self.task.train, *self._teaching])
        parents = [key for split in splits for key in (split.features, split.labels)]
        return self.key("target", 1, arguments, *parents, *self.edit_keys())

    def _fit_target(self) -> Artifact:
        train, labels = self._with_targets(self._teaching)
        if self.config.remedy in ("group_balanced", "retrained_head"):
            concepts = [labels.concepts[n] for n in self._balanced]
            train = replace(train, weights=torch.from_numpy(group_weights(labels.target, concepts)))
        watched = self.examples(self.task.validation, self.edit, WATCHED_ROWS)
        return pack(fit_target(train, watched, self.blueprint, self.fit_context(self.target_key)))

    @cached_property
    def _thresholds_keys(self) -> list[Key]:
        goal = self.task.threshold_goal
        if goal is None or self.config.remedy != "group_thresholds":
            return []
        arguments = {**asdict(goal), "positive": self.task.schema.positive}
        parents = [key for split in self._held_out for key in (split.features, split.labels)]
        return [Key.of("thresholds", 1, arguments, [self.target_key, *parents])]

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
        target = unpack(self.store.get_or_compute(self.target_key, self._fit_target), TargetModel)
        predictor = Predictor(self.edit, target).to(self.context.device).freeze()
        for key in self._thresholds_keys:
            stored = self.store.get_or_compute(key, partial(self._fit_thresholds, predictor))
            predictor = Predictor(self.edit, target, unpack(stored, GroupThresholds))
        return predictor.to(self.context.device).freeze()

    def predicted(self, features: Key, labels: Labels) -> Codes:
        return self.predictor.predicted(self.rows(features), labels.concepts)

    def model_parts(self) -> dict[str, str]:
        keys = (*self.edit_keys(), self.target_key, *self._thresholds_keys)
        return {key.stage: key.digest for key in keys}
