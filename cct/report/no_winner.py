"""Sentences on why a sweep has no winner."""

from typing import Any

from cct.core.errors import listing
from cct.metrics import family
from cct.spec.schema import Bound


def only_by_collapsing(summary: dict[str, Any]) -> str:
    """Explain that some trials met the constraints only by predicting nearly a constant."""
    trials = summary.get("collapsed")
    if not trials:
        return ""
    is_rare = "accuracy" in summary["objectives"]
    fix = "Make `balanced_accuracy` the objective, or loosen" if is_rare else "Loosen"
    return (
        f"The constraints were met only by predicting nearly one value for every row "
        f"({listing(trials, 3)}). {fix} the constraints."
    )


def breaches(summary: dict[str, Any], near: dict[str, Any]) -> str:
    """Say by which values a model breaks the constraints."""
    figures = []
    for name in near["broken"]:
        on_validation, on_own_rows = near["validation"][name], near.get("own_rows", {}).get(name)
        if on_own_rows is None or Bound(**summary["constraints"][name]).excess(on_validation) > 0:
            figures.append(f"{name} is {on_validation:.3g} on validation")
        else:
            figures.append(f"{name} is {on_own_rows:.3g} on the model's own rows")
    return listing(figures)


def equal_odds_ways(summary: dict[str, Any]) -> str:
    """Say what reading the concept or casting lots would give, if equal odds were not reached."""
    near = next(iter(summary["nearest"]), None)
    gaps = [name for name in summary["constraints"] if family(name) in ("tpr_gap", "tnr_gap")]
    if not (near and set(gaps) & set(near["broken"]) and summary.get("constant")):
        return ""
    said = ["No rule was found that gives equal odds without reading the concept or casting lots."]
    if by_group := summary["baselines"].get("group_thresholds"):
        figures = (
            f"{n} {by_group['test'][n]['mean']:.3f}"
            for n in ("accuracy", *gaps)
            if n in by_group["test"]
        )
        said.append(f"A threshold for each group, which reads it, has {listing(figures)} on test.")
    # A constant has no gap, so giving it to a random share of the rows shrinks every gap alike.
    scores, bounds = near["validation"], summary["constraints"]
    kept = min((bounds[name]["max"] or 0) / max(scores[name], 1e-9) for name in gaps)
    if kept < 1:
        constant = summary["constant"]["test"]["accuracy"]["mean"]
        accuracy = kept * scores["accuracy"] + (1 - kept) * constant
        said.append(
            f"Giving the commonest class to {1 - kept:.0%} of the rows by lot would meet the "
            f"bounds, at an accuracy of about {accuracy:.3f}."
        )
    return " ".join(said)
