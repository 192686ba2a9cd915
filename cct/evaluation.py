"""Scoring a finished model, with intervals, on rows that nothing was chosen on."""

from cct.context import Context
from cct.labels import Labels, Schema
from cct.metrics.resampling import interval
from cct.metrics.scoring import FOR_THE_ANSWER, all_scores, score_leakage
from cct.transfer.networks import Predictor, Rows

Intervals = dict[str, dict[str, float]]


def score_with_intervals(
    predictor: Predictor, rows: Rows, labels: Labels, schema: Schema, context: Context
) -> Intervals:
    """Every metric that applies to these rows."""
    leakage = score_leakage(
        lambda chosen: predictor.head_input(rows[chosen]),
        labels,
        schema,
        FOR_THE_ANSWER,
        context.for_stage("audit", 0),
    )
    scores = all_scores(
        predictor.predicted(rows), leakage, labels, schema, FOR_THE_ANSWER.resamples
    )
    return {name: found for name, draws in scores.items() if (found := interval(draws)) is not None}
