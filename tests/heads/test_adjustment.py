"""The shifts of `adjust`, on rows whose true probabilities are known."""

import numpy as np
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference

from cct.core.labels import Labels
from cct.heads import adjustment
from cct.heads.adjustment import Readings, fit_shifts
from cct.heads.predictor import group_chances
from cct.targets.kinds import Classes, Number

ROWS = 20_000


def population(seed, classes=2, values=2):
    """The logits of the class and of the concept, and both drawn from them."""
    rows = torch.randn(ROWS, 8, generator=(generator := torch.Generator().manual_seed(seed)))
    read = 2 * rows[:, :values]
    logits = 1.5 * rows[:, 4 : 4 + classes] + rows[:, :classes]
    target, codes = (
        each.softmax(1).multinomial(1, generator=generator)[:, 0].numpy() for each in (logits, read)
    )
    return logits, read, Labels(target, {"s": codes}, np.arange(ROWS))


def adjusted(gaps, classes=2, values=2):
    """On new rows: the predictions before and after, and the labels."""
    by_class, positive = "dp_gap" not in gaps, 1 if classes == 2 else None
    logits, read, labels = population(0, classes, values)
    chances = group_chances(read, logits, by_class=by_class)
    shifts = fit_shifts(logits, chances, labels, {"s": gaps}, Classes(), positive)
    logits, read, labels = population(1, classes, values)
    shifted = logits + group_chances(read, logits, by_class=by_class) @ shifts
    return logits.argmax(1).numpy(), shifted.argmax(1).numpy(), labels


def parity(predicted, labels):
    codes = labels.concepts["s"]
    return max(
        demographic_parity_difference(labels.target == c, predicted == c, sensitive_features=codes)
        for c in np.unique(labels.target)
    )


@pytest.mark.slow
def test_parity_costs_no_more_than_the_best_rule_that_is_blind_to_the_concept():
    before, after, labels = adjusted({"dp_gap": 0.03})
    assert parity(after, labels) < 0.03 < 0.15 < parity(before, labels)
    # Menon and Williamson's rule, with its one number tuned on these very rows.
    logits, read, _ = population(1)
    margin, lean = (each.softmax(1)[:, 1].numpy() - 0.5 for each in (logits, read))
    rules = margin > np.linspace(0, 1, 201)[:, None] * lean
    gaps = np.ptp([rules[:, labels.concepts["s"] == value].mean(1) for value in (0, 1)], axis=0)
    best = rules[np.argmax(gaps <= parity(after, labels))]
    assert (after == labels.target).mean() > (best == labels.target).mean() - 0.003


def test_a_bound_that_already_holds_changes_nothing():
    before, after, _ = adjusted({"dp_gap": 0.9})
    assert (before == after).all()


def test_equal_odds():
    before, after, labels = adjusted({"tpr_gap": 0.04, "tnr_gap": 0.04})
    gaps = [
        equalized_odds_difference(labels.target, each, sensitive_features=labels.concepts["s"])
        for each in (before, after)
    ]
    assert gaps[1] < 0.04 < 0.1 < gaps[0]
    assert (after == labels.target).mean() > (before == labels.target).mean() - 0.04


def test_many_classes_and_many_values():
    before, after, labels = adjusted({"dp_gap": 0.05}, classes=3, values=4)
    assert parity(after, labels) < 0.05 < 0.15 < parity(before, labels)
    assert (after == labels.target).mean() > (before == labels.target).mean() - 0.06


def test_a_numbers_shift_is_the_least_that_closes_the_gap():
    logits, read, labels = population(0)
    outputs, chances, codes = logits[:, :1], read.softmax(1), labels.concepts["s"]
    found = chances @ fit_shifts(outputs, chances, labels, {"s": {"dp_gap": 0.0}}, Number(), None)

    def gap(values):
        return values[codes == 1].mean() - values[codes == 0].mean()

    centred = chances[:, 1:] - chances[:, 1].mean()
    assert abs(gap(outputs)) > 0.5
    assert found.numpy() == pytest.approx(
        (-gap(outputs) / gap(centred) * centred).numpy(), abs=0.02
    )


@pytest.mark.slow
def test_the_decisions_meet_the_bound_and_not_only_their_soft_stand_ins(monkeypatch):
    """A small group with few positives, as in census data, invites piling its rows up at a tie."""
    generator = torch.Generator().manual_seed(0)
    rows = torch.randn(ROWS, 2, generator=generator)
    codes = (torch.rand(ROWS, generator=generator) < 0.7).long()
    lean = 2.5 * (2 * codes - 1) + 5**0.5 * rows[:, 0] + 0.85
    odds = rows[:, 1] * (1.5 - lean.sigmoid()) + 2 * lean.sigmoid() - 2.5
    read, logits = (torch.stack([0 * each, each], dim=1) for each in (lean, odds))
    target = (torch.rand(ROWS, generator=generator) < odds.sigmoid()).long().numpy()
    labels = Labels(target, {"s": codes.numpy()}, np.arange(ROWS))
    chances, gaps = group_chances(read, logits, by_class=True), {"tpr_gap": 0.01, "tnr_gap": 0.01}

    def gap():
        shifts = fit_shifts(logits, chances, labels, {"s": gaps}, Classes(), 1)
        predicted = (logits + chances @ shifts).argmax(1).numpy()
        return equalized_odds_difference(target, predicted, sensitive_features=codes.numpy())

    assert gap() < 0.02
    monkeypatch.setattr(adjustment, "SOFTEST", [0.15])
    monkeypatch.setattr(adjustment, "HARDEST", 0.15)
    monkeypatch.setattr(adjustment._Problem, "overshoot", lambda *_: 0.0)
    assert gap() > 0.03


@pytest.mark.parametrize("confidence", [1, 30])
@pytest.mark.slow
def test_the_bound_holds_for_the_fitted_models_too_however_confident_they_are(confidence):
    logits, read, labels = population(0)
    logits, chances = confidence * logits, read.softmax(1)
    lean = torch.from_numpy(labels.concepts["s"]) - 0.5
    fitted = Readings(logits + 0.15 * confidence * torch.stack([0 * lean, lean], 1), chances)

    def gaps(*more):
        shifts = fit_shifts(logits, chances, labels, {"s": {"dp_gap": 0.04}}, Classes(), 1, *more)
        both = (Readings(logits, chances), fitted)
        return [parity(each.shifted(shifts).argmax(1).numpy(), labels) for each in both]

    assert max(gaps(fitted)) <= 0.04
    on_new, on_own = gaps()
    assert on_new <= 0.04 < on_own
