"""The chosen models on test, and what a sceptic should be told about them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cct.analysis.candidates import Candidate, paired_difference
from cct.analysis.winner import WinnerRule
from cct.errors import listing
from cct.evaluation import Assessment, Intervals
from cct.metric_names import sign, task_metric
from cct.records.record import Record

NOTABLE = 0.02
"""The least change in a metric that earns a warning of its own."""


@dataclass(frozen=True)
class Tested:
    candidate: Candidate
    run: Record
    """The one of its runs that was scored."""
    assessment: Assessment

    @cached_property
    def test(self) -> Intervals:
        return self.assessment.intervals()


def _is_clear(difference: dict[str, float] | None, direction: int, least: float = 0.0) -> bool:
    """Whether its whole interval lies on that side of zero."""
    if difference is None or direction * difference["mean"] < least:
        return False
    return min(direction * difference["low"], direction * difference["high"]) > 0


def _size(difference: dict[str, float], direction: int) -> str:
    low, high = sorted(direction * difference[end] for end in ("low", "high"))
    return f"{direction * difference['mean']:.3f} (95% interval {low:.3f} to {high:.3f})"


@dataclass(frozen=True)
class Audit:
    rule: WinnerRule
    winner: Tested | None
    baselines: dict[str, Tested]
    concepts: tuple[str, ...]

    @cached_property
    def differences(self) -> dict[str, Intervals]:
        """The winner less each baseline."""
        return {
            name: self.winner.assessment.minus(baseline.assessment) if self.winner else {}
            for name, baseline in self.baselines.items()
        }

    def better_baselines(self) -> list[dict[str, Any]]:
        return [
            {"baseline": name, "reason": " ".join([lead, *self._drawbacks(name)])}
            for name, baseline in self.baselines.items()
            if self.rule.is_feasible(baseline.candidate) and (lead := self._lead(name))
        ]

    def _lead(self, name: str) -> str | None:
        winner, baseline, first = self.winner, self.baselines[name], self.rule.objectives[0]
        if winner is None:
            return f"The baseline {name} meets the constraints on validation, and no edit did."
        if name == "no_edit" and self.rule.still_there(baseline.candidate):
            return None  # That is the cost of suppressing, and is told as such.
        on_test, against = self.differences[name].get(first), -sign(first)
        lead = paired_difference(baseline.candidate, winner.candidate, first)
        leads_on_validation = lead.standard_error > 0 and lead.interval()[0] > 0
        if on_test is None or not (
            _is_clear(on_test, against) or (leads_on_validation and against * on_test["mean"] > 0)
        ):
            return None
        within = " within the constraints" * bool(self.rule.constraints)
        return (
            f"The baseline {name} does better on {first} than any suppression found{within}: on "
            f"test it leads by {_size(on_test, against)}."
        )

    def _drawbacks(self, name: str) -> Iterator[str]:
        if readable := self.rule.still_there(self.baselines[name].candidate):
            yield f"It leaves {listing(map(repr, readable))} readable."
        behind = [
            metric
            for metric in self.rule.objectives[1:]
            if _is_clear(self.differences[name].get(metric), sign(metric))
            and not (readable and metric == "leakage")
        ]
        if behind:
            yield f"It is worse on {listing(behind)}."
        if name == "group_thresholds":
            yield "It needs each row's concept label at run time."
        yield f"`cct export DIR --trial {name} --to PATH` saves it; DIR is this sweep's folder."

    def warnings(self) -> list[str]:
        if self.winner is None:
            return []
        return [
            *self._still_there(self.winner),
            *self._broken_on_test(self.winner),
            *self._costs(self.winner),
            *self._side_effects(self.winner),
            *(
                f"The {probe} probe reads '{concept}' far worse than chance. That is a trace of "
                "the concept, not its absence: the edit may have been fitted on related rows."
                for concept, probe in self.winner.assessment.below_chance()
            ),
        ]

    def _still_there(self, winner: Tested) -> Iterator[str]:
        for name, most in self.rule.max_leakage.items():
            on_test = winner.test.get(f"leakage/{name}", {}).get("mean", 0)
            if name in self.rule.still_there(winner.candidate):
                yield (
                    f"'{name}' is still there: no finalist brought its leakage down to {most:g}. "
                    "The winner is the best compromise found, and leaves "
                    f"{winner.candidate.value(f'leakage/{name}'):.2f} on validation. More trials, "
                    "or more representative rows, may lower it."
                )
            elif on_test > most:
                yield (
                    f"'{name}' may still be there: on test its leakage is {on_test:.2f}, above "
                    f"{most:g}."
                )

    def _broken_on_test(self, winner: Tested) -> Iterator[str]:
        for name, bound in self.rule.constraints.items():
            if name in winner.test and bound.excess(found := winner.test[name]["mean"]) > 0:
                yield f"The constraint on {name} held on validation, but on test it is {found:.3f}."

    def _costs(self, winner: Tested) -> Iterator[str]:
        metric = task_metric(self.rule.objectives)
        change = self.differences.get("no_edit", {}).get(metric)
        if winner.candidate.suppress and change and _is_clear(change, -1, NOTABLE):
            yield f"Against no edit, the winner costs {_size(change, -1)} of {metric} on test."

    def _side_effects(self, winner: Tested) -> Iterator[str]:
        changes = self.differences.get("no_edit", {})
        for name in self.concepts:
            worse = [
                f"{kind} by {_size(change, -sign(kind))}"
                for kind in ("worst_group_accuracy", "tpr_gap", "dp_gap")
                if (change := changes.get(f"{kind}/{name}"))
                and _is_clear(change, -sign(kind), NOTABLE)
            ]
            # Where the whole task suffers or gains, so do all groups, whatever the model leans on.
            leans_more = _is_clear(changes.get(f"tpr_gap/{name}"), 1, NOTABLE)
            if winner.candidate.suppress and name not in winner.candidate.suppress and leans_more:
                yield (
                    f"The edit may have strengthened '{name}', which it does not suppress. Against "
                    f"no edit, it worsens that concept's {listing(worse)}."
                )
