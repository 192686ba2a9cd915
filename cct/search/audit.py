"""Comparing the winning model with the baselines on the test split, and warning of problems."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cct.core.errors import listing
from cct.metrics import concept_of, family, sign
from cct.metrics.assessment import Assessment, Intervals
from cct.metrics.certificate import SAFE
from cct.metrics.intervals.bounds import Z
from cct.records.baseline_kind import BaselineKind
from cct.records.record import Record
from cct.search.candidates import Candidate, paired_difference
from cct.search.winner import WinnerRule


@dataclass(frozen=True)
class TestedModel:
    candidate: Candidate
    run: Record
    """The one of the configuration's runs that was scored on the test split."""
    assessment: Assessment
    test: Intervals


def is_clear(difference: dict[str, float] | None, direction: int, least: float = 0.0) -> bool:
    """Whether a difference is significant in `direction` (+1 or -1), and at least `least` large."""
    if difference is None or direction * difference["mean"] < least:
        return False
    return min(direction * difference["low"], direction * difference["high"]) > 0


def size_of(difference: dict[str, float], direction: int = 1) -> str:
    low, high = sorted(direction * difference[end] for end in ("low", "high"))
    return f"{direction * difference['mean']:.3f} (95% interval {low:.3f} to {high:.3f})"


@dataclass(frozen=True)
class Audit:
    rule: WinnerRule
    winner: TestedModel | None
    baselines: dict[str, TestedModel]
    kinds: Mapping[str, BaselineKind]
    is_uncertified: bool = False
    """Whether the best model was refused because the test rows do not prove its bounds."""

    @cached_property
    def differences(self) -> dict[str, Intervals]:
        """The winner's test metrics minus each baseline's."""
        return {
            name: self.winner.assessment.minus(baseline.assessment) if self.winner else {}
            for name, baseline in self.baselines.items()
        }

    def better_baselines(self) -> list[dict[str, Any]]:
        """List the baselines that meet the constraints and beat the winner, with the reasons."""
        better = []
        for name, baseline in self.baselines.items():
            lead = self._lead(name) if self.rule.is_feasible(baseline.candidate) else None
            if lead:
                better.append(
                    {"baseline": name, "reason": " ".join([lead, *self._drawbacks(name)])}
                )
        return better

    def _lead(self, name: str) -> str | None:
        winner, baseline, first = self.winner, self.baselines[name], self.rule.objectives[0]
        if self.is_uncertified:
            return None
        if winner is None:
            return f"The baseline {name} meets the constraints on validation, and no edit did."
        if self.kinds[name].is_untouched and self.rule.missed_aims(baseline.candidate):
            return None  # An unedited model's lead is reported as the cost of suppression.
        on_test, against = self.differences[name].get(first), -sign(first)
        lead = paired_difference(baseline.candidate, winner.candidate, first)
        leads_on_validation = lead.standard_error > 0 and lead.interval()[0] > 0
        if on_test is None or not (
            is_clear(on_test, against) or (leads_on_validation and against * on_test["mean"] > 0)
        ):
            return None
        within = " within the constraints" if self.rule.constraints else ""
        return (
            f"The baseline {name} does better on {first} than any suppression found{within}: on "
            f"test it leads by {size_of(on_test, against)}."
        )

    def _drawbacks(self, name: str) -> Iterator[str]:
        missed = self.rule.missed_aims(self.baselines[name].candidate)
        if missed:
            yield f"It leaves {listing(repr(concept_of(aim)) for aim in missed)} readable."
        behind = [
            metric
            for metric in self.rule.objectives[1:]
            if is_clear(self.differences[name].get(metric), sign(metric))
            and metric not in map(family, missed)
        ]
        if behind:
            yield f"It is worse on {listing(behind)}."
        if self.kinds[name].drawback:
            yield self.kinds[name].drawback
        yield f"`cct export DIR --trial {name} --to PATH` saves it; DIR is this sweep's folder."

    def bound_warnings(self) -> Iterator[str]:
        """Warn of each constraint that the winner breaks on test, or only just meets."""
        test = self.winner.test if self.winner else {}
        for name, bound in self.rule.constraints.items():
            if (found := test.get(name)) is None:
                continue
            likely = (found["mean"] + SAFE / Z * (found[end] - found["mean"]) for end in found)
            figure = size_of(found)
            if bound.excess(found["mean"]) > 0:
                yield f"The winner breaks the constraint on {name} on test, where it is {figure}."
            elif any(bound.excess(value) > 0 for value in likely):
                yield f"The constraint on {name} may not hold on new rows: on test it is {figure}."
