"""Scoring a finished model, with intervals, on rows that nothing was chosen on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cct.context import Context
from cct.labels import Codes, Labels, Schema
from cct.metric_names import INFORMATION, LEAKAGES, family
from cct.metrics.intervals.bounds import TAIL, Bounds
from cct.metrics.intervals.estimates import Estimates
from cct.metrics.intervals.resampled import probe_bounds
from cct.metrics.leakage import by_probe, unit_step
from cct.metrics.resampling import Draws
from cct.metrics.scoring import FOR_THE_ANSWER, FULL_INFORMATION_STEPS, all_scores, score_leakage
from cct.stages.models import Stages
from cct.stages.probing import probed_scores
from cct.store import Key
from cct.transfer.networks import Predictor, Rows

Intervals = dict[str, dict[str, float]]

CLEARLY_BELOW_CHANCE = -0.1


@dataclass(frozen=True)
class Assessment:
    """One model on one set of rows. Every result is made of plain JSON values, without NaN."""

    _estimates: Estimates

    def _value(self, metric: str) -> float:
        return float(self._estimates.scores[metric][0])

    def intervals(self) -> Intervals:
        """For every metric that can be scored."""
        by_metric = self._estimates.by_metric
        return {name: own.bounds().around(self._value(name)) for name, own in by_metric.items()}

    def minus(self, other: "Assessment") -> Intervals:
        """This model's metrics less those of another on the same rows, with paired intervals."""
        theirs = other._estimates.by_metric
        alike = np.array_equal(self._estimates.predicted, other._estimates.predicted)
        differences = {}
        for name, own in self._estimates.by_metric.items():
            if name in theirs:
                is_zero = alike and family(name) not in (*LEAKAGES, *INFORMATION)
                bounds = Bounds(0, 0) if is_zero else own.minus(theirs[name])
                differences[name] = bounds.around(self._value(name) - other._value(name))
        return differences

    def group_accuracy(self) -> dict[str, list[dict[str, Any]]]:
        """Each concept's groups that have rows, among the classes that the model knows."""
        classes = self._estimates.schema.classes
        groups = {}
        for concept in self._estimates.schema.concepts:
            rates = self._estimates.rates[concept.name]["tpr_gap"]
            low, high = rates.limits(TAIL)
            groups[concept.name] = [
                {
                    "class": classes[c],
                    "value": concept.values[v],
                    "rows": int(rates.rows[c, v]),
                    "accuracy": Bounds(low[c, v], high[c, v]).around(rates.rate[c, v]),
                }
                for c, v in np.argwhere(rates.rows[: len(classes)])
            ]
        return groups

    def probes(self) -> dict[str, dict[str, float]]:
        """Each probe's own leakage, which may be negative. Unscored concepts are left out."""
        probed = self._estimates.probed
        return {
            concept: {probe: float(draws[0]) for probe, draws in found.items()}
            for concept in self._estimates.schema.names()
            if (found := by_probe(probed, "leakage", concept))
        }

    def below_chance(self) -> list[tuple[str, str]]:
        """The (concept, probe) pairs whose leakage is clearly under zero, and not by luck.

        A probe that is reliably wrong has found the concept, with its sign turned between folds.
        """
        probed, found = self._estimates.probed, self.probes()
        tail = TAIL / max(1, sum(map(len, found.values())))
        return [
            (concept, probe)
            for concept in found
            for probe, draws in by_probe(probed, "leakage", concept).items()
            if draws[0] <= CLEARLY_BELOW_CHANCE
            and probe_bounds(draws, unit_step(probed, "leakage", concept), tail).high < 0
        ]


def assess(
    predicted: Codes, probed: dict[str, Draws], labels: Labels, schema: Schema
) -> Assessment:
    """`probed` is from `probe_trial`, or empty."""
    scores = all_scores(predicted, probed, labels, schema, FOR_THE_ANSWER.resamples)
    return Assessment(Estimates(predicted, probed, labels, schema, scores))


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
    return assess(predictor.predicted(rows, labels.concepts), probed, labels, schema).intervals()


def probe_trial(stages: Stages, features: Key, labels: Labels, labels_key: Key) -> dict[str, Draws]:
    """The probes' scores on stored features. Models that see the same features share them."""
    effort = FOR_THE_ANSWER
    if stages.task.asks_for(*INFORMATION):
        effort = replace(effort, information_steps=FULL_INFORMATION_STEPS)
    return probed_scores(
        stages, features, labels, labels_key, effort, stages.context.for_stage("audit", 0)
    )
