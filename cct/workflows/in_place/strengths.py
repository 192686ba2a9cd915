"""Choosing how strong the next edit should be, from the scores of the edits so far."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cct.core.parameters import Domain, Range
from cct.metrics import family
from cct.search.candidates import Candidate
from cct.search.winner import WinnerRule
from cct.workflows.in_place.methods.method import SCALE
from cct.workflows.in_place.trial.recipe import unscaled

LEAST_STEP, MOST_STEP, STEP_POWER = 1.5, 3.0, 0.75
"""A new training's pull is multiplied by (drift limit / drift) ** `STEP_POWER`.

The power is below 1 because drift, the KL divergence from the original model, grows somewhat faster
than the pull. The factor is clipped: a smaller one would be lost in training's noise, and a larger
one could overshoot.
"""
SCALE_MARGIN = 0.97
"""An edit is scaled to this share of what its constraints seem to allow, so that it meets them."""
MOST_GROWTH, FINISHED = 1.25, 0.35
"""One trial scales an edit up by at most `MOST_GROWTH`.

An edit whose sensitivity is under `FINISHED` is not scaled up, as it would reverse the reaction.
"""
USUAL_POWER, LEAST_POWER = 2.0, 0.5
"""The default and the smallest exponent p in the estimate `drift = constant * scale ** p`.

Drift is the divergence between the edited and the original model's outputs, and `scale` multiplies
the edit's change of the weights. For small changes p is 2. It is lower once the edit changes the
predicted class of some inputs.
"""
WORTH_A_TRIAL = 0.02
"""A scaled edit is tried only if it should remove this much more of the reaction than the best."""


def nearest_in(domain: Domain, value: float) -> Any:
    if isinstance(domain, Range):
        return min(domain.high, max(domain.low, value))
    return min(domain, key=lambda each: abs(each - value))


def drift_share(trial: Candidate, rule: WinnerRule) -> float:
    """Return the share of the allowed drift that a trial uses."""
    return max(1e-9, trial.value("drift")) / (rule.constraints["drift"].max or 1)


def pull_factors(best: Candidate, rule: WinnerRule) -> tuple[float, float]:
    """Return two multipliers for `pull`, the weight of the concepts' loss, to try in turn.

    They are below 1 if the best trained edit breaks a constraint. Otherwise they are above 1, so
    that the next edit uses more of the allowed change in the model's outputs.
    """
    step = min(MOST_STEP, max(LEAST_STEP, drift_share(best, rule) ** -STEP_POWER))
    return (1 / 2, 1 / 4) if rule.broken(best) else (step, step**2)


def _scale(trial: Candidate) -> float:
    return float(trial.recipe.params.get(SCALE.name, 1.0))


def _share_of_limit(name: str, trial: Candidate, rule: WinnerRule) -> float:
    """Return the metric `name`, with its safety margin, divided by its constraint's maximum."""
    limit = rule.constraints[name].max
    assert limit
    return max(1e-9, limit + rule.excesses(trial)[name]) / limit


def _power(name: str, trial: Candidate, copies: Sequence[Candidate], rule: WinnerRule) -> float:
    """Return the exponent p for which the metric `name` is about `constant * scale ** p`.

    `copies` are the trials that multiply the same change of the weights by different scales. If
    `trial` exceeds the metric's limit and a copy has a larger scale, p is computed from those two.
    """
    larger = min(
        (each for each in copies if _scale(each) > _scale(trial)), key=_scale, default=None
    )
    share = _share_of_limit(name, trial, rule)
    if larger is None or share <= 1:
        return USUAL_POWER
    ratio = _share_of_limit(name, larger, rule) / share
    measured = math.log(ratio, _scale(larger) / _scale(trial))
    return min(USUAL_POWER, max(LEAST_POWER, measured))


def _rooms(trial: Candidate, copies: Sequence[Candidate], rule: WinnerRule) -> Iterator[float]:
    """Yield, for each constraint, the largest factor by which the edit's scale can be multiplied.

    A divergence from the original model is taken to grow with a power of the scale. A metric with
    a minimum, such as `meaning_kept`, is 1 without an edit and is taken to fall linearly.
    """
    for name, excess in rule.excesses(trial).items():
        bound = rule.constraints[name]
        if family(name) in ("drift", "variant_drift") and bound.max:
            yield _share_of_limit(name, trial, rule) ** (-1 / _power(name, trial, copies, rule))
        elif bound.min is not None and bound.min < 1:
            yield (1 - bound.min) / max(1e-9, 1 - bound.min + excess)


def better_scale(
    trial: Candidate, others: Sequence[Candidate], rule: WinnerRule, domain: Domain
) -> float | None:
    """Return the largest scale of an edit that should meet the constraints, if it may then win."""
    now, left = _scale(trial), trial.value("sensitivity")
    copies = [each for each in others if unscaled(each.recipe) == unscaled(trial.recipe)]
    room = SCALE_MARGIN * min(_rooms(trial, copies, rule))
    growth = min(MOST_GROWTH if left > FINISHED else 1, room)
    scale = nearest_in(domain, round(now * growth, 2))
    best = min([1.0, *(each.value("sensitivity") for each in others if rule.is_feasible(each))])
    has_overshot = any(_scale(each) < now and each.value("sensitivity") <= left for each in copies)
    may_win = 1 - (1 - left) * scale / now < best - WORTH_A_TRIAL
    return scale if may_win and not has_overshot and scale * SCALE_MARGIN <= now * growth else None
