"""Comparing the chosen models on test, and the warnings that follow from that."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from cct.core.errors import listing
from cct.core.labels import Value
from cct.metrics import metric_of, sign, task_metric
from cct.metrics.assessment import Assessment, Intervals
from cct.metrics.intervals.bounds import Z
from cct.pipeline.baselines import BASELINES
from cct.records.record import Record
from cct.search.candidates import Candidate, paired_difference
from cct.search.winner import SAFE, WinnerRule
from cct.spec.schema import Bound

NOTABLE = 0.02
"""The least change in a metric that earns a warning of its own."""


@dataclass(frozen=True)
class TestedModel:
    candidate: Candidate
    run: Record
    """The run that was scored on test."""
    assessment: Assessment
    by_lot: float = 0.0
    """The share of its predictions that depend on a hash of the row."""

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
    winner: TestedModel | None
    baselines: dict[str, TestedModel]
    concepts: tuple[str, ...]
    constant: tuple[Value, Assessment] | None = None
    """The prediction of a model that ignores its input, and its scores."""

    def describe_constant(self) -> dict[str, Any] | None:
        if self.constant is None:
            return None
        prediction, scores = self.constant
        test = {
            n: each for n, each in scores.intervals().items() if not metric_of(n).needs_variants
        }
        return {"prediction": prediction, "test": test}

    def _no_better_than_a_constant(self, winner: TestedModel) -> Iterator[str]:
        if self.constant is None:
            return
        (prediction, scores), metric = self.constant, task_metric(self.rule.objectives)
        lead = winner.assessment.minus(scores).get(metric)
        if lead and not _is_clear(lead, sign(metric)):
            shown = f"{prediction:.6g}" if isinstance(prediction, float) else repr(prediction)
            fix = " If a class is rare, make `balanced_accuracy` the objective."
            yield (
                f"The winner is not shown to beat a model that always predicts {shown}: on test, "
                f"their {metric} is {winner.test[metric]['mean']:.3f} and "
                f"{scores.scores[metric][0]:.3f}.{fix if metric == 'accuracy' else ''}"
            )

    @cached_property
    def differences(self) -> dict[str, Intervals]:
        """The winner's test metrics minus each baseline's."""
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
        if name == "no_edit" and self.rule.too_readable(baseline.candidate):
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
        if readable := self.rule.too_readable(self.baselines[name].candidate):
            yield f"It leaves {listing(map(repr, readable))} readable."
        behind = [
            metric
            for metric in self.rule.objectives[1:]
            if _is_clear(self.differences[name].get(metric), sign(metric))
            and not (readable and metric == "leakage")
        ]
        if behind:
            yield f"It is worse on {listing(behind)}."
        if drawback := BASELINES[name].drawback:
            yield drawback
        yield f"`cct export DIR --trial {name} --to PATH` saves it; DIR is this sweep's folder."

    def warnings(self) -> list[str]:
        if self.winner is None:
            return []
        return [
            *self._no_better_than_a_constant(self.winner),
            *self._too_readable(self.winner),
            *self._broken_on_test(self.winner),
            *self._costs(self.winner),
            *self._side_effects(self.winner),
            *(
                f"The {probe} probe reads '{concept}' far worse than chance. That is a trace of "
                "the concept, not its absence: the edit may have been fitted on related rows."
                for concept, probe in self.winner.assessment.below_chance()
            ),
        ]

    def _too_readable(self, winner: TestedModel) -> Iterator[str]:
        for name, most in self.rule.max_leakage.items():
            on_test = winner.test.get(f"leakage/{name}", {}).get("mean", 0)
            if name in self.rule.too_readable(winner.candidate):
                yield (
                    f"'{name}' is still there: no finalist brought its leakage down to {most:g}. "
                    "The winner is the best compromise found, and leaves "
                    f"{winner.candidate.value(f'leakage/{name}'):.2f} on validation. More trials, "
                    "or more representative rows, may lower it."
                )
            elif Bound(max=most).excess(on_test) > 0:
                yield (
                    f"'{name}' may still be there: on test its leakage is {on_test:.2f}, above "
                    f"{most:g}."
                )

    def _broken_on_test(self, winner: TestedModel) -> Iterator[str]:
        for name, bound in self.rule.constraints.items():
            if (found := winner.test.get(name)) is None:
                continue
            figure = f"{found['mean']:.3f} (95% interval {found['low']:.3f} to {found['high']:.3f})"
            likely = (found["mean"] + SAFE / Z * (found[end] - found["mean"]) for end in found)
            if bound.excess(found["mean"]) > 0:
                yield f"The winner breaks the constraint on {name} on test, where it is {figure}."
            elif any(bound.excess(value) > 0 for value in likely):
                yield f"The constraint on {name} may not hold on new rows: on test it is {figure}."

    def _costs(self, winner: TestedModel) -> Iterator[str]:
        metric = task_metric(self.rule.objectives)
        change = self.differences.get("no_edit", {}).get(metric)
        schema, worse = winner.assessment.predictions.schema, -sign(metric)
        notable = NOTABLE * (schema.spread if metric_of(metric).has_units else 1)
        is_costly = change is not None and _is_clear(change, worse, notable)
        # Without a target, every edit moves the features.
        if winner.candidate.suppress and change and is_costly and schema.task != "none":
            yield f"Against no edit, the winner costs {_size(change, worse)} of {metric} on test."

    def _side_effects(self, winner: TestedModel) -> Iterator[str]:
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
