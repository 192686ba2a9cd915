"""Choosing among the sources in `space.source` on a sample, before any is run on all rows."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.special import softmax

from cct.core.console import progress_bar
from cct.core.errors import InputError
from cct.core.labels import MISSING, Labels
from cct.data.dataset import Dataset
from cct.data.modalities.modality import take
from cct.heads.group_weights import group_weights
from cct.nn.context import Context
from cct.nn.devices import best_device
from cct.sources.load import open_source
from cct.spec.schema import Spec
from cct.survey.discovery import MOST_VALUES
from cct.survey.screen import Sample
from cct.survey.sketch import Sketch
from cct.survey.ties import class_scores, ties_in_features

SAMPLE_ROWS = 900
"""Sources are compared on this many rows, of which some 45 break a shortcut that holds in 95%."""


def _sample(spec: Spec, name: str, dataset: Dataset) -> Sample:
    """Run a source on the same labelled rows outside test as every other source."""
    source_spec = spec.source.model_copy(update={"name": name})
    opened = open_source(source_spec, None, dataset, may_join=False)
    source = opened.source.to(best_device() if spec.resources.gpu != 0 else "cpu")
    splits = [split for part, split in dataset.splits.items() if part != "test"]
    known = [np.flatnonzero(split.labels.target != MISSING) for split in splits]
    share, rng = SAMPLE_ROWS / sum(map(len, known)), np.random.default_rng(spec.data.seed)
    chosen = [rng.permutation(rows)[: round(share * len(rows))] for rows in known]
    used = [(split, rows) for split, rows in zip(splits, chosen, strict=True) if len(rows)]
    with progress_bar(f"Trying {name}", sum(map(len, chosen))) as advance, Context().seeded():
        layers = list(opened.widths)
        parts = [source.extract(take(split.inputs, rows), layers, advance) for split, rows in used]
        joined = {layer: torch.cat([part[layer] for part in parts]) for layer in layers}
        reduced = {layer: Sketch.fit(rows)(rows) for layer, rows in joined.items()}
    return Sample(reduced, Labels.joined([split.labels.take(rows) for split, rows in used]))


def _shortcut(spec: Spec, samples: Sequence[Sample], dataset: Dataset) -> np.ndarray:
    """Return the groups to balance: a shortcut that any source shows, or the first concept's."""
    labels, classes = samples[0].labels, len(dataset.schema.classes)
    if spec.concepts and (names := dataset.schema.names("suppress", "search")):
        return np.unique(labels.concepts[names[0]], return_inverse=True)[1]
    seed = spec.data.seed
    searched = samples if classes <= MOST_VALUES else ()
    ties = [t for each in searched for t in ties_in_features(each, classes, seed) if not t.obstacle]
    return min(ties, key=lambda tie: tie.breaking).looks_like if ties else labels.target * 0


def source_scores(spec: Spec, dataset: Dataset) -> dict[str, float]:
    """Score each source by how sure a linear head at its best layer is of the right class.

    The score is the held-out probability of the true class, with every group counting equally.
    """
    if dataset.schema.task == "none" or spec.source.training or spec.source.weights:
        raise InputError(
            "space.source compares pretrained sources by `data.target`. Give a target, and remove "
            "`source.training` and `source.weights`, or name one `source`."
        )
    if "layer" in spec.space:
        raise InputError("space.layer names one source's layers. Remove it, or `space.source`.")
    samples = {name: _sample(spec, name, dataset) for name in spec.space["source"]}
    groups, classes = _shortcut(spec, list(samples.values()), dataset), len(dataset.schema.classes)
    labels = next(iter(samples.values())).labels
    weights, everyone = group_weights(labels.target, [groups]), np.arange(len(labels))

    def score(rows: np.ndarray) -> float:
        chances = softmax(class_scores(rows, labels, groups, classes), 1)
        return float(weights @ chances[everyone, labels.target])

    return {name: max(map(score, each.layers.values())) for name, each in samples.items()}
