"""The suppressor, and the edit that a configuration makes of it."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property, partial
from typing import cast

import torch
from torch import Tensor

from cct.config import INPUT_LAYER, LINEAR_ERASER, Calibration, Config
from cct.optimising import in_chunks
from cct.saving.storable import Storable, pack, unpack
from cct.scaling import as_vectors
from cct.stages.setting import Setting
from cct.store import Artifact, Key
from cct.suppressors.base import ChainedEdit, Factorisation, NoEdit
from cct.suppressors.hints import Hints
from cct.suppressors.methods import Method

TARGET_FACTOR = "(target)"


def _selected(suppressor: Storable, config: Config) -> Storable:
    if isinstance(suppressor, Factorisation):
        own = [name for name in config.suppress or () if name in suppressor.concepts]
        return suppressor.select(own, str(config.prototype))
    return suppressor


def stored_edit(stored: Mapping[str, Artifact], config: Config) -> Storable:
    """From the results of `EditStages.edit_keys`, by stage."""
    if not config.suppress:
        return NoEdit()
    first = _selected(unpack(stored["suppressor"], Storable), config)
    return ChainedEdit(first, unpack(stored["erasure"], Storable)) if "erasure" in stored else first


def edited(features: Tensor, edit: Storable) -> Tensor:
    if isinstance(edit, NoEdit):
        return as_vectors(features)
    return in_chunks(lambda chunk: edit(as_vectors(features[chunk])), len(features))


class EditStages(Setting):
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
        return Key.of("suppressor", 4, {**arguments, "seed": seed}, [split.features, split.labels])

    def _fit_suppressor(self) -> Artifact:
        task, context = self.task, self.fit_context(self._suppressor_key)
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
        features, labels = self.rows(split.features).features, self.labels(split)
        assert features is not None
        features = edited(features, first)
        codes = {name: torch.from_numpy(labels.concepts[name]) for name in self._erased_afterwards}
        eraser, context = Method(LINEAR_ERASER), self.seeded("erasure")
        return pack(eraser.fit(None, features, codes, keep={}, reference={}, context=context))

    @cached_property
    def edit(self) -> Storable:
        if not self.config.suppress:
            return NoEdit()
        first = _selected(self.suppressor, self.config)
        if not self._erased_afterwards:
            return first
        stored = self.store.get_or_compute(self.edit_keys()[1], partial(self._fit_erasure, first))
        return ChainedEdit(first, unpack(stored, Storable)).to(self.context.device)

    def edit_keys(self) -> list[Key]:
        keys = [] if self.config.method is None else [self._suppressor_key]
        if erased := self._erased_afterwards:
            arguments = {"of": erased, "after": [self.config.suppress, self.config.prototype]}
            keys.append(Key.of("erasure", 1, arguments, keys))
        return keys

    def calibration(self) -> Calibration:
        return Calibration(getattr(self.suppressor, "zb"), getattr(self.suppressor, "calibration"))  # noqa: B009
