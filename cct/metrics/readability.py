"""The metrics that say how well a concept can be read from features. `probes` computes them."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cct.core.labels import TaskKind
from cct.metrics.bootstrap import Draws
from cct.metrics.intervals.bounds import Estimate
from cct.metrics.intervals.resampled import Resampled, best_probe_bounds
from cct.metrics.metric import Metric
from cct.metrics.predictions import Predictions

PROBES = ("linear", "mlp", "trees", "neighbours")


def probe_key(family: str, probe: str, concept: str) -> str:
    return f"{family} by {probe}/{concept}"


def step_key(family: str, concept: str) -> str:
    return f"{family} step/{concept}"


def by_probe(probed: dict[str, Draws], family: str, concept: str) -> dict[str, Draws]:
    """Return the leakage that each probe found, leaving out probes without a score."""
    found = {probe: probed.get(probe_key(family, probe, concept)) for probe in PROBES}
    return {
        name: each for name, each in found.items() if each is not None and not np.isnan(each[0])
    }


def unit_step(probed: dict[str, Draws], family: str, concept: str) -> float:
    """Return the most that one cluster of related rows can change a probe's leakage."""
    return float(probed[step_key(family, concept)][0])


@dataclass(frozen=True)
class ProbedMetric(Metric[Predictions]):
    name: str
    title: str
    meaning: str

    tasks: ClassVar[tuple[TaskKind, ...]] = ("classification", "regression", "none")
    follows_from_decisions = False

    def score(self, predictions: Predictions, concept: str) -> Draws:
        unscored = np.full(len(predictions.resampler), np.nan)
        return predictions.probed.get(f"{self.name}/{concept}".removesuffix("/"), unscored)

    def can_be_scored(self, perfect: Predictions, concept: str) -> bool:
        return True


class LeakageMetric(ProbedMetric):
    preposition = "of"
    scope = "suppressed concepts"

    def estimate(self, predictions: Predictions, concepts: list[str], draws: Draws) -> Estimate:
        probes = [
            (scores, unit_step(predictions.probed, self.name, concept))
            for concept in concepts
            for scores in by_probe(predictions.probed, self.name, concept).values()
        ]
        return Resampled(draws, best_probe_bounds(probes))


class _LeakageWithinClass(LeakageMetric):
    tasks = ("classification", "regression")

    def can_be_scored(self, perfect: Predictions, concept: str) -> bool:
        return bool(((perfect.counts(concept).rows[0] > 0).sum(1) > 1).any())


class _ConceptInformation(ProbedMetric):
    preposition = "about"
    scope = "suppressed concepts"
    worst = 100.0  # Mutual information is unbounded, but no estimate comes near this.


class _TargetInformation(ProbedMetric):
    tasks = ("classification", "regression")
    higher_is_better, worst = True, 0.0


LEAKAGE = LeakageMetric(
    "leakage",
    "Leakage",
    "How well the concept can be read from what the head sees, from 0 (no better than guessing) "
    "to 1 (perfectly).",
)
LEAKAGE_WITHIN_CLASS = _LeakageWithinClass(
    "leakage_within_class",
    "Leakage within class",
    "Leakage among rows of one class, which discounts what the target itself gives away.",
)
INFORMATION = _ConceptInformation(
    "mi", "Information", "An estimate of what the head sees of the concept, in nats."
)
TARGET_INFORMATION = _TargetInformation(
    "target_mi", "Target information", "An estimate of what the head sees of the target, in nats."
)
