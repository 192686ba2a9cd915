"""The conclusions that the report draws from the test figures."""

from dataclasses import dataclass

from cct.report.sweep_report import Interval, Model, SweepReport
from cct.spec.schema import Bound, ConceptSpec

READABLE = ConceptSpec().max_leakage
"""The HTML report calls a concept readable above this leakage, even if the spec allows more."""


def on_test(model: Model | None, metric: str) -> Interval | None:
    return model and model["test"].get(metric)


@dataclass(frozen=True)
class Leakage:
    """How well a concept can be read from the winner."""

    concept: str
    before: Interval | None
    after: Interval
    within_class: Interval | None
    limit: float

    @property
    def is_readable(self) -> bool:
        return Bound(max=self.limit).excess(self.after["mean"]) > 0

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


def leakages(sweep: SweepReport) -> list[Leakage]:
    """List the leakage of each suppressed concept, the highest first."""
    remaining = {name: on_test(sweep.winner, f"leakage/{name}") for name in sweep.suppressed}
    found = [
        Leakage(
            name,
            on_test(sweep.untouched, f"leakage/{name}"),
            after,
            on_test(sweep.winner, f"leakage_within_class/{name}"),
            min(READABLE, sweep.spec["concepts"].get(name, {}).get("max_leakage", READABLE)),
        )
        for name, after in remaining.items()
        if after
    ]
    return sorted(found, key=lambda each: (each.is_readable, each.after["mean"]), reverse=True)
