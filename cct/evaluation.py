"""Scoring a finished model, with intervals, on rows that nothing was chosen on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import binomtest

from cct.context import Context
from cct.labels import MISSING, Codes, Labels, Schema, contingency
from cct.metric_names import INFORMATION
from cct.metrics.leakage import PROBES, probe_key
from cct.metrics.resampling import Draws, interval
from cct.metrics.scoring import FOR_THE_ANSWER, FULL_INFORMATION_STEPS, all_scores, score_leakage
from cct.stages import Stages
from cct.store import Key
from cct.transfer.networks import Predictor, Rows

Intervals = dict[str, dict[str, float]]


@dataclass(frozen=True)
class Assessment:
    """One model on one set of rows. Every result is made of plain JSON values, without NaN."""

    predicted: Codes
    probed: dict[str, Draws]
    labels: Labels
    schema: Schema
    scores: dict[str, Draws]

    def intervals(self) -> Intervals:
        return {n: found for n, draws in self.scores.items() if (found := interval(draws))}

    def minus(self, other: "Assessment") -> Intervals:
        """This model's metrics less those of another on the same rows."""
        return {
            n: found for n, own in self.scores.items() if (found := interval(own - other.scores[n]))
        }

    def group_accuracy(self) -> dict[str, list[dict[str, Any]]]:
        target, classes = self.labels.target, self.schema.classes
        groups: dict[str, list[dict[str, Any]]] = {}
        for concept in self.schema.concepts:
            rows, right = (
                contingency(
                    each, self.labels.concepts[concept.name], len(classes), len(concept.values)
                )
                for each in (target, np.where(self.predicted == target, target, MISSING))
            )
            groups[concept.name] = []
            for c, v in np.argwhere(rows):
                test = binomtest(int(right[c, v]), int(rows[c, v]))
                low, high = map(float, test.proportion_ci())
                accuracy = {"mean": float(test.statistic), "low": low, "high": high}
                group = {"class": classes[c], "value": concept.values[v], "rows": int(rows[c, v])}
                groups[concept.name].append(group | {"accuracy": accuracy})
        return groups

    def probes(self) -> dict[str, dict[str, float]]:
        return {
            concept: {
                probe: float(draws[0])
                for probe in PROBES
                if (draws := self.probed.get(probe_key("leakage", probe, concept))) is not None
                and not np.isnan(draws[0])
            }
            for concept in self.schema.names()
        }

    def below_chance(self) -> list[tuple[str, str]]:
        return []


def assess(
    predicted: Codes, probed: dict[str, Draws], labels: Labels, schema: Schema
) -> Assessment:
    scores = all_scores(predicted, probed, labels, schema, FOR_THE_ANSWER.resamples)
    return Assessment(predicted, probed, labels, schema, scores)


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
    return assess(predictor.predicted(rows), probed, labels, schema).intervals()


def probe_trial(stages: Stages, features: Key, labels: Labels, labels_key: Key) -> dict[str, Draws]:
    """The probes' scores on stored features. Models that see the same features share them."""
    effort = FOR_THE_ANSWER
    if stages.task.asks_for(*INFORMATION):
        effort = replace(effort, information_steps=FULL_INFORMATION_STEPS)
    return stages.probed(features, labels, labels_key, effort, stages.context.for_stage("audit", 0))


def score_trial(stages: Stages, features: Key, labels: Labels, labels_key: Key) -> Intervals:
    predicted = stages.predictor.predicted(stages.rows(features))
    probed = probe_trial(stages, features, labels, labels_key)
    return assess(predicted, probed, labels, stages.task.schema).intervals()
