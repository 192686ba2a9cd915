"""Deciding whether to suppress each concept, by toggling it alone in the best default model.

A default model is one whose head has the default training rows and weights.
"""

import math
from dataclasses import replace
from typing import Any

from cct.core.errors import listing
from cct.core.labels import Concept
from cct.search.candidates import Candidate, Difference, paired_difference
from cct.workflows.new_head.search.space import HeadSpace
from cct.workflows.new_head.trial.recipe import head_recipe

NEGLIGIBLE = 0.02
"""An effect whose whole interval lies within this of zero is no effect."""
BEST_SHARE = 0.25
"""How often a concept is suppressed is counted in this top share of the trials.

A smaller share would make the rate noisy.
"""


def family_size(name: str, space: HeadSpace) -> int:
    """Return the divisor of the significance level for a concept's Bonferroni correction.

    Searched concepts share one half of the level, and screened-out concepts share the other.
    """
    groups = [group for group in (space.searched, space.screened_out) if group]
    return len(groups) * next(len(group) for group in groups if name in group)


def verdict_of(effect: Difference, tested: int = 1, *, is_suspect: bool = False) -> str:
    """Turn the measured gain from suppressing a concept into a verdict.

    Erasing any noise helps a little, so a small gain counts only for a suspected shortcut.
    """
    low, high = effect.interval(tested)
    if low > 0 and (is_suspect or effect.mean >= NEGLIGIBLE):
        return "suppress"
    if low >= -NEGLIGIBLE and high <= NEGLIGIBLE:
        return "no_effect"
    return "keep" if high < 0 else "unsure"


def verdict_on(name: str, effect: Difference, space: HeadSpace) -> str:
    effect = replace(
        effect, mean=effect.mean / space.unit, standard_error=effect.standard_error / space.unit
    )
    return verdict_of(effect, family_size(name, space), is_suspect=name in space.suspects)


def suppression_rates(name: str, trials: list[Candidate], metric: str) -> dict[str, float | None]:
    """Return how often the best trials suppress a concept, and how often learned gates do."""
    best = sorted(trials, key=lambda trial: -trial.score(metric))
    best = best[: math.ceil(BEST_SHARE * len(best))]
    of_gates = (trial.runs[0].suppression_rates or {} for trial in trials)
    gated = [rates[name] for rates in of_gates if name in rates]
    return {
        "suppression_rate": sum(name in t.suppress for t in best) / len(best) if best else None,
        "gate_rate": sum(gated) / len(gated) if gated else None,
    }


def concept_verdict(
    concept: Concept,
    centre: Candidate | None,
    flips: dict[str, Candidate | None],
    metric: str,
    space: HeadSpace,
    entangled_with: list[str],
) -> dict[str, Any]:
    """Return a concept's verdict, with what suppressing it gains in `metric` on validation."""
    if concept.role != "search":
        return {"verdict": concept.role, "reason": "The spec gives it this role."}
    if centre is None:
        return {"verdict": "unsure", "reason": "No plainly trained model meets the constraints."}
    if concept.name not in flips:
        return {"verdict": "unsure", "reason": "With `search.reruns: 0`, nothing is flipped."}
    if (flip := flips[concept.name]) is None:
        return {"verdict": "unsure", "reason": "Its trials failed."}
    suppressed, passed = (centre, flip) if concept.name in centre.suppress else (flip, centre)
    effect = paired_difference(suppressed, passed, metric)
    low, high = effect.interval(family_size(concept.name, space))
    evidence = {
        "verdict": verdict_on(concept.name, effect, space),
        "effect": {"metric": metric, "mean": effect.mean, "low": low, "high": high},
        "trials": [run.job.trial_id for run in flip.runs],
    }
    twins = [name for name in entangled_with if name in centre.suppress]
    if twins and evidence["verdict"] != "suppress":
        reason = f"It cannot be told apart from {listing(map(repr, twins))}, which is suppressed."
        evidence |= {"verdict": "unsure", "reason": reason}
    return evidence


def unconfirmed(winner: Candidate | None, concepts: dict[str, dict[str, Any]]) -> list[str]:
    """Warn of each concept that the winner suppresses without the verdict `suppress`."""
    return [
        f"The winner suppresses '{name}', but that is not shown to help the first objective: its "
        f"verdict is {concept['verdict']}. The models that let it pass lost under the winner's "
        "rule. To leave it in, give it the role `keep`."
        for name, concept in concepts.items()
        if winner
        and name in winner.suppress
        and not head_recipe(winner.recipe).edits_predictions
        and "trials" in concept
        and concept["verdict"] != "suppress"
    ]
