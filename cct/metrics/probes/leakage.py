"""Leakage: the best probe's balanced accuracy on a concept, rescaled so that chance is 0."""

import numpy as np
from torch import Tensor

from cct.core.labels import MISSING, Codes, Labels, Schema
from cct.metrics.bootstrap import Draws, Resampler, cells_of, mean_of_known, ratio
from cct.metrics.probes.folds import cross_fit
from cct.metrics.probes.neighbours import neighbour_guesses
from cct.metrics.probes.networks import linear_and_mlp_guesses
from cct.metrics.probes.trees import tree_guesses
from cct.metrics.readability import PROBES, probe_key, step_key
from cct.nn.context import Context

CONCEPTS_AT_FULL_EFFORT = 4
"""With more concepts than this, tree probes get fewer trees and rows, to bound the time.

The probes of concepts with the role `suppress` keep their full size.
"""


def probed_rows(labels: Labels, most: int) -> Codes:
    """Return at most `most` row indices, in a fixed sample that favours rare concept values."""
    if len(labels) <= most:
        return np.arange(len(labels))
    rarity = np.zeros(len(labels))
    for codes in labels.concepts.values():
        known = codes != MISSING
        rarity[known] += 1 / np.bincount(codes[known])[codes[known]]
    noise = np.random.default_rng(0).exponential(size=len(labels))
    return np.sort(np.argsort(-rarity / noise, kind="stable")[:most])


def leakage_metrics(
    inputs: Tensor,
    unwhitened: Tensor | None,
    labels: Labels,
    schema: Schema,
    resampler: Resampler,
    context: Context,
    *,
    within_class: bool,
) -> dict[str, Draws]:
    """Return each concept's leakage, overall and for each probe.

    `inputs` are the features, whitened separately for each fold. If `unwhitened` features are
    given, the tree and nearest-neighbour probes run too.
    """
    columns = [labels.concepts[name] for name in schema.names()]
    fit = cross_fit(columns, labels.units, labels.target if within_class else None, context.seed)
    guesses = list(linear_and_mlp_guesses(inputs, fit, context))
    if unwhitened is not None:
        shared = min(1.0, CONCEPTS_AT_FULL_EFFORT / len(columns))
        efforts = [1.0 if concept.role == "suppress" else shared for concept in schema.concepts]
        guesses.append(tree_guesses(unwhitened, fit, efforts, context.seed))
        guesses.append(neighbour_guesses(unwhitened, fit, context.seed))
    strata = labels.target if within_class else np.zeros_like(labels.target)
    family = "leakage_within_class" if within_class else "leakage"
    metrics = {}
    for position, (concept, codes) in enumerate(zip(schema.concepts, columns, strict=True)):
        shape = (int(strata.max()) + 1, len(concept.values))
        cells = cells_of(strata, codes, shape[1])
        rows = resampler.counts(cells, shape)
        hits = (np.where(guess[position] == codes, cells, MISSING) for guess in guesses)
        found = [_above_chance(resampler.counts(right, shape), rows) for right in hits]
        metrics[f"{family}/{concept.name}"] = np.fmax.reduce(found, axis=0)
        for probe, draws in zip(PROBES, found, strict=False):
            metrics[probe_key(family, probe, concept.name)] = draws
        metrics[step_key(family, concept.name)] = _largest_step(cells, rows[0], labels.units)
    return metrics


def _above_chance(right: Draws, rows: Draws) -> Draws:
    """Rescale balanced accuracy so that chance is 0, and average it over the strata."""
    values = (rows > 0).sum(2).astype(np.float64)
    balanced_accuracy = mean_of_known(ratio(right, rows), 2)
    return mean_of_known(ratio(balanced_accuracy * values - 1, values - 1), 1)


def _largest_step(cells: Codes, rows: Draws, units: Codes) -> Draws:
    """Return the most that one cluster of related rows can change the leakage.

    Large clusters count as if they had the median size.
    """
    others = (rows > 0).sum(1, keepdims=True) - 1
    by_cell = np.nan_to_num(ratio(np.ones_like(rows), rows * others * (others > 0).sum()))
    known = cells != MISSING
    _, unit_of_row, sizes = np.unique(units[known], return_inverse=True, return_counts=True)
    by_unit = np.bincount(unit_of_row, by_cell.ravel()[cells[known]])
    typical = np.median(sizes) if len(sizes) else 1
    return np.array([(by_unit * np.minimum(1, typical / sizes)).max(initial=0)], dtype=np.float64)
