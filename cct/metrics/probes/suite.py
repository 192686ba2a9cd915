"""Running all probes on one model's features."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cct.core.labels import Labels, Schema, unit_folds
from cct.metrics.bootstrap import Draws, Resampler
from cct.metrics.probes.folds import FOLDS
from cct.metrics.probes.information import information_metrics
from cct.metrics.probes.leakage import leakage_metrics, probed_rows
from cct.metrics.probes.networks import conditioned, conditioned_by_fold
from cct.metrics.retention import retention_scores
from cct.nn.context import Context
from cct.nn.standardiser import as_vectors


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    resamples: int
    probed_rows: int
    within_class: bool
    information_steps: int = 0
    """The mutual information estimator trains for at most this many steps. 0 skips it."""
    all_probes: bool = False
    """If true, tree and nearest-neighbour probes run as well as the linear and MLP probes."""
    most_numbers: int | None = None
    """If set, rows times feature width is capped at this, so wide features get fewer rows."""


FULL_INFORMATION_STEPS = 1200
"""MINE gets this many steps if the spec asks for mutual information. Fewer underestimate it."""
MOST_CONCEPTS_FOR_ROUGH_INFORMATION = 6
"""Unless the spec asks for it, MINE runs on at most this many concepts, as each costs a fit."""
FEWEST_ROWS = 600
"""Probes get at least this many rows however wide the features are, or they would learn little."""
UNASKED_IN_TRIALS, UNASKED_IN_THE_ANSWER = 2**19, 2**21
"""Caps on rows times feature width for probes, in trials and for the final models.

They save time where leakage is only reported, and does not decide the winner.
"""
FINAL_PROBES = ProbeSettings(
    resamples=1000, probed_rows=20_000, within_class=True, information_steps=150, all_probes=True
)
"""Only the chosen models get the final probes, so these can afford more rows and resamples."""


def score_leakage(
    head_input: Callable[[Tensor], Tensor],
    labels: Labels,
    schema: Schema,
    effort: ProbeSettings,
    context: Context,
    unedited: Tensor | None = None,
) -> dict[str, Draws]:
    """Run the probes on `head_input`, which maps row indices to what the head reads.

    If there is no target, also measure how much of the `unedited` features is retained.
    """
    most = effort.probed_rows
    if effort.most_numbers:
        with torch.no_grad():
            width = head_input(torch.arange(1)).shape[1]
        most = min(most, max(FEWEST_ROWS, effort.most_numbers // width))
    rows = probed_rows(labels, most)
    labels = labels.take(rows)
    resampler = Resampler(labels.units, effort.resamples, sample_weights=labels.weights)
    with torch.no_grad():
        seen = head_input(torch.from_numpy(rows)).to(context.device).detach()
        inputs = conditioned_by_fold(seen, unit_folds(labels.units, FOLDS, context.seed))
    unwhitened = seen if effort.all_probes else None
    metrics: dict[str, Draws] = {}
    if schema.task == "none" and unedited is not None:
        metrics |= retention_scores(as_vectors(unedited[rows]).to(seen.device), seen, resampler)
    leakage = partial(leakage_metrics, inputs, unwhitened, labels, schema, resampler, context)
    metrics |= leakage(within_class=False)
    if effort.within_class and schema.task != "none":
        metrics |= leakage(within_class=True)
    steps = effort.information_steps
    if steps:
        concepts = schema.names() if steps >= FULL_INFORMATION_STEPS else _roughly_scored(schema)
        metrics |= information_metrics(
            conditioned(seen, seen), labels, concepts, resampler, steps, context
        )
    return metrics


def _roughly_scored(schema: Schema) -> tuple[str, ...]:
    """Pick the concepts that get a quick mutual information estimate.

    These are all concepts if they are few, else those with the role `suppress` if few, else none.
    """
    choices = (schema.names(), schema.names("suppress"), ())
    return next(names for names in choices if len(names) <= MOST_CONCEPTS_FOR_ROUGH_INFORMATION)
