"""Leakage: the best fresh probe's balanced accuracy, scaled from 0 (chance) to 1 (perfect)."""

import numpy as np
from torch import Tensor

from cct.context import Context
from cct.labels import MISSING, Codes, Labels, Schema
from cct.metrics.probes import cross_fitted_guesses
from cct.metrics.resampling import Draws, Resampler, cells_of, mean_of_known, ratio

PROBES = ("linear", "mlp", "trees", "neighbours")


def probe_key(family: str, probe: str, concept: str) -> str:
    """Where one probe's own leakage is kept, beside the metrics."""
    return f"{family} by {probe}/{concept}"


def probed_rows(labels: Labels, most: int) -> Codes:
    """All rows, or a fixed sample of them in which rare concept values come first."""
    if len(labels) <= most:
        return np.arange(len(labels))
    rarity = np.zeros(len(labels))
    for codes in labels.concepts.values():
        known = codes != MISSING
        rarity[known] += 1 / np.bincount(codes[known])[codes[known]]
    luck = np.random.default_rng(0).exponential(size=len(labels))
    return np.sort(np.argsort(-rarity / luck, kind="stable")[:most])


def leakage_metrics(
    inputs: Tensor,
    labels: Labels,
    schema: Schema,
    resamples: int,
    context: Context,
    *,
    within_class: bool,
) -> dict[str, Draws]:
    """`leakage/<concept>`, or `leakage_within_class/<concept>`, for every concept."""
    columns = [labels.concepts[name] for name in schema.names()]
    within = labels.target if within_class else None
    guesses = cross_fitted_guesses(inputs, columns, labels.units, context, within)
    strata = labels.target if within_class else np.zeros_like(labels.target)
    resampler = Resampler(labels.units, resamples)
    family = "leakage_within_class" if within_class else "leakage"
    metrics = {}
    for position, (concept, codes) in enumerate(zip(schema.concepts, columns, strict=True)):
        shape = (int(strata.max()) + 1, len(concept.values))
        cells = cells_of(strata, codes, shape[1])
        rows = resampler.counts(cells, shape)
        by_probe = [
            _above_chance(resampler.counts(np.where(guess == codes, cells, MISSING), shape), rows)
            for guess in guesses[:, position]
        ]
        metrics[f"{family}/{concept.name}"] = np.fmax.reduce(by_probe, axis=0)
        for probe, draws in zip(PROBES, by_probe, strict=False):
            metrics[probe_key(family, probe, concept.name)] = draws
    return metrics


def _above_chance(right: Draws, rows: Draws) -> Draws:
    """The mean over the strata that hold two values or more."""
    values = (rows > 0).sum(2).astype(np.float64)
    balanced_accuracy = mean_of_known(ratio(right, rows), 2)
    return mean_of_known(ratio(balanced_accuracy * values - 1, values - 1), 1)
