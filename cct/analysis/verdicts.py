"""A verdict for each concept, from flipping it alone around the winner."""

from typing import Any

from cct.analysis.candidates import Candidate, Difference, paired_difference
from cct.labels import Schema

NEGLIGIBLE = 0.02
"""An effect whose whole interval lies within this of zero is no effect."""


def verdict_of(effect: Difference) -> str:
    low, high = effect.interval()
    if low >= -NEGLIGIBLE and high <= NEGLIGIBLE:
        return "no_effect"
    return "suppress" if low > 0 else "keep" if high < 0 else "unsure"


def concept_verdicts(
    schema: Schema, winner: Candidate | None, flips: dict[str, Candidate | None], metric: str
) -> dict[str, dict[str, Any]]:
    """`effect` is what suppressing the concept gains on `metric`, on validation."""
    verdicts: dict[str, dict[str, Any]] = {}
    for concept in schema.concepts:
        flip = flips.get(concept.name)
        evidence: dict[str, Any]
        if concept.role != "search":
            evidence = {"verdict": concept.role, "reason": "The spec gives it this role."}
        elif winner is not None and concept.name not in flips:
            evidence = {
                "verdict": "unsure",
                "reason": "With `search.reruns: 0`, nothing is flipped.",
            }
        elif winner is None or flip is None:
            reason = (
                "There is no winner to compare with." if winner is None else "Its trials failed."
            )
            evidence = {"verdict": "unsure", "reason": reason}
        else:
            suppressed, passed = (
                (winner, flip) if concept.name in winner.suppress else (flip, winner)
            )
            effect = paired_difference(suppressed, passed, metric)
            low, high = effect.interval()
            evidence = {
                "verdict": verdict_of(effect),
                "effect": {"metric": metric, "mean": effect.mean, "low": low, "high": high},
                "trials": [run.job.trial_id for run in flip.runs],
            }
        verdicts[concept.name] = {**evidence, "role": concept.role}
    return verdicts
