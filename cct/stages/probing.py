"""The stage that probes what a model sees."""

from dataclasses import asdict

import numpy as np
import torch

from cct.context import Context
from cct.labels import Labels
from cct.metrics.resampling import Draws
from cct.metrics.scoring import Effort, score_leakage
from cct.stages.models import Stages
from cct.store import Artifact, Key


def probed_scores(
    stages: Stages,
    features: Key,
    labels: Labels,
    labels_key: Key,
    effort: Effort,
    context: Context,
    concepts: tuple[str, ...] | None = None,
) -> dict[str, Draws]:
    """The metrics that train a probe on what the head sees of these rows."""
    config, predictor = stages.config, stages.predictor
    schema = stages.task.schema if concepts is None else stages.task.schema.only(concepts)
    if not schema.concepts:
        return {}

    def compute() -> Artifact:
        rows = stages.rows(features)
        scores = score_leakage(
            lambda chosen: predictor.head_input(rows[chosen]),
            labels,
            schema,
            effort,
            context,
        )
        return Artifact({name: torch.from_numpy(draws) for name, draws in scores.items()})

    # Without a network of its own, what the head sees does not depend on the head.
    parents = [stages.target_key] if config.has_own_network else stages.edit_keys()
    seen: dict[str, object] = {
        "edit": [config.layer, config.suppress, config.prototype],
        "concepts": schema.names(),
        "effort": asdict(effort),
        "seed": context.seed,
    }
    key = Key.of("leakage", 4, seen, [features, labels_key, *parents])
    stored = stages.store.get_or_compute(key, compute).tensors
    return {name: np.array(draws.numpy()) for name, draws in stored.items()}
