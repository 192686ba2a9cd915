"""Warnings about what a winner with a new head does on test."""

from collections.abc import Iterator

from cct.core.errors import listing
from cct.core.labels import Schema, Value
from cct.metrics import concept_of, metric_of, sign, task_metric
from cct.metrics.assessment import Assessment
from cct.search.audit import Audit, TestedModel, is_clear, size_of
from cct.workflows.new_head.target_kinds import target_kind

NOTABLE = 0.02
"""A smaller change in a metric would not alter a user's decision, so it earns no warning."""


def cautions(audit: Audit, winner: TestedModel, schema: Schema) -> list[str]:
    return [
        *_too_readable(audit, winner),
        *_costs(audit, winner, schema),
        *_side_effects(audit, winner, schema),
    ]


def no_better_than_a_constant(
    audit: Audit, winner: TestedModel, prediction: Value, constant: Assessment
) -> Iterator[str]:
    metric = task_metric(audit.rule.objectives)
    lead = winner.assessment.minus(constant).get(metric)
    if lead and not is_clear(lead, sign(metric)):
        shown = f"{prediction:.6g}" if isinstance(prediction, float) else repr(prediction)
        fix = " If a class is rare, make `balanced_accuracy` the objective."
        yield (
            f"The winner is not shown to beat a model that always predicts {shown}: on test, "
            f"their {metric} is {winner.test[metric]['mean']:.3f} and "
            f"{constant.scores[metric][0]:.3f}.{fix if metric == 'accuracy' else ''}"
        )


def _too_readable(audit: Audit, winner: TestedModel) -> Iterator[str]:
    for metric, aim in audit.rule.aims.items():
        name, on_test = concept_of(metric), winner.test.get(metric, {}).get("mean", 0)
        if metric in audit.rule.missed_aims(winner.candidate):
            yield (
                f"'{name}' is still there: no finalist brought its leakage down to {aim.max:g}. "
                "The winner is the best compromise found, and leaves "
                f"{winner.candidate.value(metric):.2f} on validation. More trials, or more "
                "representative rows, may lower it."
            )
        elif aim.excess(on_test) > 0:
            yield (
                f"'{name}' may still be there: on test its leakage is {on_test:.2f}, above "
                f"{aim.max:g}."
            )


def _costs(audit: Audit, winner: TestedModel, schema: Schema) -> Iterator[str]:
    metric = task_metric(audit.rule.objectives)
    change = audit.differences.get("no_edit", {}).get(metric)
    worse = -sign(metric)
    notable = NOTABLE * (schema.spread if metric_of(metric).has_units else 1)
    is_costly = change is not None and is_clear(change, worse, notable)
    # Without a target, every edit moves the features.
    if winner.candidate.suppress and change and is_costly and target_kind(schema).is_predicted:
        yield f"Against no edit, the winner costs {size_of(change, worse)} of {metric} on test."


def _side_effects(audit: Audit, winner: TestedModel, schema: Schema) -> Iterator[str]:
    changes = audit.differences.get("no_edit", {})
    for name in schema.names():
        worse = [
            f"{kind} by {size_of(changes[f'{kind}/{name}'], -sign(kind))}"
            for kind in ("worst_group_accuracy", "tpr_gap", "dp_gap")
            if is_clear(changes.get(f"{kind}/{name}"), -sign(kind), NOTABLE)
        ]
        # Warn only if the true positive rate gap grows. A change in overall accuracy moves every
        # group, whether or not the model relies more on this concept.
        leans_more = is_clear(changes.get(f"tpr_gap/{name}"), 1, NOTABLE)
        if winner.candidate.suppress and name not in winner.candidate.suppress and leans_more:
            yield (
                f"The edit may have strengthened '{name}', which it does not suppress. Against "
                f"no edit, it worsens that concept's {listing(worse)}."
            )
