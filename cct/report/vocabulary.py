"""Readable names and explanations of the metrics, verdicts and terms in the report."""

from typing import Literal

from cct.metrics import METRICS, concept_of, metric_of, sign

VERDICTS = {
    "suppress": ("Suppress", "The model does better without it."),
    "keep": ("Keep", "The model does worse without it."),
    "no_effect": ("No effect", "Suppressing it changes next to nothing."),
    "unsure": ("Unsure", "The evidence does not settle it."),
}
GLOSSARY = {
    "Trial": "One combination of settings, trained and scored on validation.",
    "Method": "The way in which the edit is worked out.",
    "Validation, test": "Two sets of rows that are kept out of training. The search chooses on "
    "validation, so those figures flatter it. Test is only scored once the choice is made.",
    "95% interval": "The range that a figure could plausibly take on other rows like these. Test "
    "intervals leave out the luck of training.",
    "Paired difference": "Two models compared on the same rows. If its interval includes zero, "
    "the rows do not show which is better.",
    "Pareto front": "The trials that no other trial matches on every measure and beats on one.",
}

Judgement = Literal["better", "worse", "unclear", "same"]


def judge(metric: str, difference: dict[str, float]) -> Judgement:
    """Say whether the winner is better than another model, given their difference's interval."""
    low, high = sorted(sign(metric) * difference[end] for end in ("low", "high"))
    if low == high == 0:
        return "same"
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def metric_name(name: str, *, capital: bool = True) -> str:
    metric, concept = metric_of(name), concept_of(name)
    title = metric.title if capital else metric.title.lower()
    return f"{title} {metric.preposition} “{concept}”" if concept else title


def metric_meaning(name: str) -> str:
    is_worst = name in METRICS and METRICS[name].scope == "suppressed concepts"
    worst = " It is for the concept that must go, or the worst of several." if is_worst else ""
    return f"{metric_of(name).meaning}{worst} {direction(name).capitalize()}."


def direction(metric: str) -> str:
    return "higher is better" if sign(metric) > 0 else "lower is better"


def requirement(bound: dict[str, float | None]) -> str:
    ends = {"at least": bound["min"], "at most": bound["max"]}
    return " and ".join(f"{words} {end:g}" for words, end in ends.items() if end is not None)
