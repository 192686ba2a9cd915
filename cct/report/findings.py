"""What the figures allow the page to say."""

from dataclasses import dataclass
from typing import Any, Literal

from cct.metric_names import GAPS, family, sign
from cct.report.scales import Scale
from cct.report.subject import Interval, Model, Subject
from cct.spec.schema import ConceptSpec

READABLE = ConceptSpec().max_leakage
"""A spec may allow more leakage than this, but the page still calls it readable."""
MOST_COMPARED = 6

Outcome = Literal["better", "worse", "unclear", "same"]


def outcome(metric: str, difference: Interval) -> Outcome:
    """For the winner, given its figure minus another's."""
    low, high = sorted(sign(metric) * difference[end] for end in ("low", "high"))
    if low == high == 0:
        return "same"
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def on_test(model: Model | None, metric: str) -> Interval | None:
    return model and model["test"].get(metric)


@dataclass(frozen=True)
class Reading:
    """How well a concept can be read from the winner."""

    concept: str
    before: Interval | None
    after: Interval
    within_class: Interval | None
    limit: float

    @property
    def is_readable(self) -> bool:
        return self.after["mean"] > self.limit

    @property
    def may_be_readable(self) -> bool:
        return self.after["high"] > self.limit

    @property
    def comes_with_the_target(self) -> bool:
        within = self.within_class
        return (
            within is not None
            and within["high"] <= self.limit < self.after["mean"]
            and within["mean"] < self.after["mean"] / 2
        )


def readings(subject: Subject) -> list[Reading]:
    """Of the suppressed concepts, the most readable first."""
    found = [
        Reading(
            name,
            on_test(subject.no_edit, f"leakage/{name}"),
            after,
            on_test(subject.winner, f"leakage_within_class/{name}"),
            min(READABLE, subject.spec["concepts"].get(name, {}).get("max_leakage", READABLE)),
        )
        for name in subject.suppressed
        if (after := on_test(subject.winner, f"leakage/{name}"))
    ]
    return sorted(found, key=lambda each: (each.is_readable, each.after["mean"]), reverse=True)


def headline_metrics(subject: Subject) -> list[str]:
    """What was asked for, and the accuracy that it may have cost."""
    asked = dict.fromkeys([*subject.objectives, *subject.constraints, "accuracy"])
    return [m for m in asked if any(on_test(model, m) for model in subject.models.values())]


def compared(subject: Subject) -> dict[str, Scale]:
    """The metrics on which the models are set side by side, each with its axis."""
    metrics = headline_metrics(subject)
    kinds, concept = {family(metric) for metric in metrics}, subject.concepts[0]
    extras = [
        *["worst_group_accuracy"] * ("worst_group_accuracy" not in kinds),
        *[f"leakage/{concept}"] * ("leakage" not in kinds),
        *[f"dp_gap/{concept}"] * kinds.isdisjoint(GAPS),
    ]
    scales = {}
    for metric in metrics + extras[: max(0, MOST_COMPARED - len(metrics))]:
        if figures := [f for model in subject.models.values() if (f := on_test(model, metric))]:
            scales[metric] = Scale.around(end for figure in figures for end in figure.values())
    return scales


def every_metric(subject: Subject) -> list[str]:
    return list(dict.fromkeys(m for model in subject.models.values() for m in model["test"]))


def other_warnings(summary: dict[str, Any]) -> list[str]:
    """Those that the answer does not give already."""
    reasons = {better["reason"] for better in summary["better_baselines"]}
    return [warning for warning in summary["warnings"] if warning not in reasons]
