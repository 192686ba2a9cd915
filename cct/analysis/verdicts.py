"""A verdict for each concept, from flipping it alone around the winner."""

import math
from typing import Any

from cct.analysis.candidates import Candidate, Difference, paired_difference
from cct.errors import listing
from cct.labels import Concept

NEGLIGIBLE = 0.02
"""An effect whose whole interval lies within this of zero is no effect."""
BEST_SHARE = 0.25


def verdict_of(effect: Difference, tested: int = 1) -> str:
    low, high = effect.interval(tested)
    if low >= -NEGLIGIBLE and high <= NEGLIGIBLE:
        return "no_effect"
    return "suppress" if low > 0 else "keep" if high < 0 else "unsure"


def suppression_rates(name: str, trials: list[Candidate], metric: str) -> dict[str, float | None]:
    """Among the best search trials, and among the masks that gates drew."""
    best = sorted(trials, key=lambda trial: -trial.score(metric))
    best = best[: math.ceil(BEST_SHARE * len(best))]
    gated = [rates[name] for t in trials if name in (rates := t.runs[0].suppression_rates or {})]
    return {
        "suppression_rate": sum(name in t.suppress for t in best) / len(best) if best else None,
        "gate_rate": sum(gated) / len(gated) if gated else None,
    }


def concept_verdict(
    concept: Concept,
    winner: Candidate | None,
    flips: dict[str, Candidate | None],
    metric: str,
    entangled_with: list[str],
) -> dict[str, Any]:
    """`effect` is what suppressing the concept gains on `metric`, on validation."""
    if concept.role != "search":
        return {"verdict": concept.role, "reason": "The spec gives it this role."}
    if winner is None:
        return {"verdict": "unsure", "reason": "There is no winner to compare with."}
    if concept.name not in flips:
        return {"verdict": "unsure", "reason": "With `search.reruns: 0`, nothing is flipped."}
    if (flip := flips[concept.name]) is None:
        return {"verdict": "unsure", "reason": "Its trials failed."}
    suppressed, passed = (winner, flip) if concept.name in winner.suppress else (flip, winner)
    effect = paired_difference(suppressed, passed, metric)
    low, high = effect.interval(len(flips))
    evidence = {
        "verdict": verdict_of(effect, len(flips)),
        "effect": {"metric": metric, "mean": effect.mean, "low": low, "high": high},
        "trials": [run.job.trial_id for run in flip.runs],
    }
    twins = [name for name in entangled_with if name in winner.suppress]
    if twins and evidence["verdict"] != "suppress":
        reason = f"It cannot be told apart from {listing(map(repr, twins))}, which is suppressed."
        evidence |= {"verdict": "unsure", "reason": reason}
    return evidence
