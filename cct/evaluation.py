"""Scoring a finished model, with intervals, on rows that nothing was chosen on."""

from dataclasses import replace

from cct.context import Context
from cct.labels import Codes, Labels, Schema
from cct.metric_names import INFORMATION
from cct.metrics.resampling import Draws, interval
from cct.metrics.scoring import FOR_THE_ANSWER, FULL_INFORMATION_STEPS, all_scores, score_leakage
from cct.stages import Stages
from cct.store import Key
from cct.transfer.networks import Predictor, Rows

Intervals = dict[str, dict[str, float]]


def _intervals(
    predicted: Codes, probed: dict[str, Draws], labels: Labels, schema: Schema
) -> Intervals:
    scores = all_scores(predicted, probed, labels, schema, FOR_THE_ANSWER.resamples)
    return {name: found for name, draws in scores.items() if (found := interval(draws)) is not None}


def score_with_intervals(
    predictor: Predictor, rows: Rows, labels: Labels, schema: Schema, context: Context
) -> Intervals:
    """Every metric that applies to these rows."""
    probed = score_leakage(
        lambda chosen: predictor.head_input(rows[chosen]),
        labels,
        schema,
        FOR_THE_ANSWER,
        context.for_stage("audit", 0),
    )
    return _intervals(predictor.predicted(rows), probed, labels, schema)


def score_trial(stages: Stages, features: Key, labels: Labels, labels_key: Key) -> Intervals:
    """The same for stored features. Models that see the same features share their probes."""
    context = stages.context.for_stage("audit", 0)
    effort = FOR_THE_ANSWER
    if stages.task.asks_for(*INFORMATION):
        effort = replace(effort, information_steps=FULL_INFORMATION_STEPS)
    probed = stages.probed(features, labels, labels_key, effort, context)
    return _intervals(
        stages.predictor.predicted(stages.rows(features)), probed, labels, stages.task.schema
    )
